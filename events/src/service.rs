//! A service is a pure function, and a statement of what it reads.

use fleetwake_schemas::{Kind, Reference, customization::Customization, selector::ResourceSelector};
use jiff::Timestamp;

use crate::{Change, Decision, Fleet, Role, Settings, View, fleet::Edit, sync_status::SyncStatuses};

/// Everything that a decision may read besides its view.
#[derive(Clone, Copy)]
pub struct Context<'a> {
    pub fleet: &'a Fleet,
    pub sync_statuses: &'a SyncStatuses,
    pub settings: &'a Settings,
    pub now: Timestamp,
    /// Whether a person asked for an explanation. The reasons are then complete, even when there is nothing to do. The
    /// writes must not depend on it.
    pub explain: bool,
}

/// Which changes of an object enqueue its key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interest {
    /// Every change.
    Everything,
    /// The same, for a service that only writes statuses. It yields to the others while the hub is at its limit.
    LowPriority,
    /// Every change outside the status.
    Content,
    /// The same, and changes of the status while the key is [`waiting`](Decision::waiting) or its binding has a false
    /// condition.
    ContentOrTrouble,
    /// None, and the view has the object only while the key has no binding.
    WhileUnbound,
}

/// The keys that a change of the fleet concerns.
#[derive(Clone, Debug, PartialEq)]
pub enum Affected {
    Key(Reference),
    /// The keys of one kind in one namespace, or with an empty namespace in all.
    Kind {
        kind: Kind,
        namespace: String,
    },
    /// The keys of one namespace, or with an empty namespace all keys.
    Namespace(String),
    /// The keys with a Work or a copy in this cluster.
    Cluster(String),
    /// The keys whose last decision was [`waiting`](Decision::waiting).
    Waiting,
    /// Every fleet-wide input that the service reconciles.
    Inputs,
    /// One of them.
    Input(Reference),
}

impl Affected {
    pub const ALL: Self = Self::Namespace(String::new());

    /// The keys of one kind, in all namespaces.
    pub fn all_of(kind: Kind) -> Self {
        Self::Kind { kind, namespace: String::new() }
    }

    /// The keys of the kinds that a customization targeted before and after an edit.
    pub fn customized(edit: &Edit<Customization>) -> Vec<Self> {
        edit.sides().map(|it| Self::all_of(Kind::new(&it.spec.target.api_version, &it.spec.target.kind))).collect()
    }

    /// The keys that mean something else after an edit of a CRD or of the interpreter webhooks.
    pub fn reinterpreted(change: &Change) -> Vec<Self> {
        match change {
            Change::Definition(edit) if edit.changes(|it| it) => {
                edit.sides().map(|it| Self::all_of(Kind::new(&format!("{}/", it.group), &it.kind))).collect()
            }
            Change::Webhooks(edit) if edit.changes(|it| &it.webhooks) => vec![Self::ALL],
            _ => Vec::new(),
        }
    }

    /// The keys that the selectors of a policy in `namespace` can match. No selectors match everything.
    pub fn selected_by(selectors: &[ResourceSelector], namespace: &str) -> Vec<Self> {
        if selectors.is_empty() {
            return vec![Self::Namespace(namespace.to_owned())];
        }
        let affected = |selector: &ResourceSelector| {
            let namespace = if namespace.is_empty() { &selector.namespace } else { namespace };
            if selector.is_wildcard() {
                return Self::Namespace(namespace.to_owned());
            }
            // A name without a namespace can be that of an object in any namespace.
            if selector.name.is_empty() || namespace.is_empty() {
                Self::Kind { kind: selector.target_kind(), namespace: namespace.to_owned() }
            } else {
                Self::Key(Reference::new(&selector.api_version, &selector.kind, namespace, &selector.name))
            }
        };
        selectors.iter().map(affected).collect()
    }

    /// Whether this names the key by its identity.
    pub fn covers(&self, key: &Reference) -> bool {
        let within = |namespace: &String| namespace.is_empty() || *namespace == key.namespace;
        match self {
            Self::Key(named) => named == key,
            Self::Kind { kind, namespace } => kind.kind == key.kind && kind.group() == key.group && within(namespace),
            Self::Namespace(namespace) => within(namespace),
            Self::Cluster(_) | Self::Waiting | Self::Inputs | Self::Input(_) => false,
        }
    }
}

/// Decides the next step for one key.
pub type Decide = fn(&View, &Context) -> Decision;

/// One consumer of the log.
#[derive(Clone, Copy, Debug)]
pub struct Service {
    pub name: &'static str,
    /// The roles that its views hold.
    pub reads: &'static [(Role, Interest)],
    /// Whether its views hold Secrets whole, fetched from the API servers. Otherwise they may hold only their outline.
    pub reads_secrets: bool,
    /// Whether it reads the binding summaries of other keys.
    pub reads_summaries: bool,
    /// Whether it reads the members' nodes and quotas, and the reservations.
    pub reads_capacity: bool,
    /// Whether it decides each cluster of a key apart, with workers of that cluster's own.
    pub per_cluster: bool,
    pub decide: Decide,
    /// Fleet-wide inputs that it reconciles. Each is decided when it changes, with a view that holds only its key.
    pub input_reconcilers: &'static [(Kind, Decide)],
    /// The keys to decide again after a change of the fleet.
    pub affected: fn(&Change, &Fleet) -> Vec<Affected>,
}

impl Service {
    /// How it reads a role, if at all.
    pub fn interest(&self, role: Role) -> Option<Interest> {
        self.reads.iter().find(|(read, _)| *read == role).map(|(_, interest)| *interest)
    }

    /// Whether it reconciles staged rollouts, and so reads their parts.
    pub fn reads_parts(&self) -> bool {
        self.input_reconcilers.iter().any(|(kind, _)| *kind == fleetwake_schemas::kind::STAGED_ROLLOUT)
    }

    /// The function that reconciles this input, if the service has one.
    pub fn input_reconciler(&self, input: &Reference) -> Option<Decide> {
        let is_for_it = |kind: &Kind| kind.kind == input.kind && kind.group() == input.group;
        self.input_reconcilers.iter().find(|(kind, _)| is_for_it(kind)).map(|(_, reconcile)| *reconcile)
    }
}
