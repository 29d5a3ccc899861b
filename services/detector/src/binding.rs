//! The binding that a template should have, and the write that gets there.

use fleetwake_events::{Decision, Pace, Precondition, View, Write};
use fleetwake_schemas::{
    Binding, Meta, ReasonCode, Reference,
    binding::{BindingSpec, Scope},
    json::Untyped,
    keys::{annotation, label},
    meta::OwnerReference,
};

use crate::{
    choice::{Choice, Claim},
    claim::{self, PolicyName},
    division, following, lazy,
    obstacle::Obstacle,
    step::Step,
    template::Template,
};

/// How a binding stands to the template as it is now.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    /// It is not being refreshed.
    Behind,
    /// It has been refreshed.
    Current,
    /// A lazy policy's change, or a first division, waits until the template differs from what it is now.
    Held,
}

/// A binding in the making.
pub struct Draft {
    pub binding: Binding,
    pub standing: Standing,
    pub obstacle: Option<Obstacle>,
    /// What the workloads that need it disagree on.
    pub conflict: Option<String>,
    is_lazy: bool,
}

impl Draft {
    pub fn of(binding: Binding) -> Self {
        Self { binding, standing: Standing::Behind, obstacle: None, conflict: None, is_lazy: false }
    }

    /// The stored binding, or a blank one, with the chosen policy applied.
    pub fn new(stored: Option<&Binding>, choice: Choice, template: &Template, step: &mut Step) -> Self {
        let namespace = &step.view.key.namespace;
        let blank = || Binding::new(&Scope::of(namespace).kind, Meta::named(namespace, ""), BindingSpec::default());
        let mut draft = Self { obstacle: choice.obstacle, ..Self::of(stored.cloned().unwrap_or_else(blank)) };
        match choice.claim {
            Claim::Frozen => {}
            Claim::Nobody => {
                claim::record(&mut draft.binding.metadata, None);
                let digest = draft.binding.template_digest();
                if draft.binding.spec.placement.is_some() && digest.is_some_and(|digest| digest != template.digest) {
                    draft.obstacle.get_or_insert(Obstacle::NoPolicy);
                }
            }
            Claim::By(policy) => {
                draft.is_lazy = lazy::is_lazy(policy);
                if draft.obstacle.is_none() {
                    let mut followed = following::follow(&draft.binding, policy, template, step.ctx.fleet);
                    let spare = |next| division::spare_running_copies(next, &draft.binding, template, step.ctx.fleet);
                    let standing = if followed.as_mut().is_ok_and(spare) { Standing::Held } else { Standing::Current };
                    let replicas = followed.as_ref().ok().map(|binding| binding.spec.replicas);
                    let is_same = followed.as_ref() == Ok(&draft.binding);
                    if !is_same && lazy::holds(policy, template, stored, replicas) {
                        let name = PolicyName::of(policy);
                        let message = format!("{name} is lazy: it acts when the template next changes");
                        step.note(ReasonCode::LazyPending, message);
                        // Edits made while no policy claimed the template must not be recorded as seen.
                        if !lazy::is_marked(template) || is_inherited(&draft.binding) {
                            draft.standing = Standing::Held;
                        }
                    } else {
                        match followed {
                            Ok(binding) => (draft.binding, draft.standing) = (binding, standing),
                            Err(obstacle) => draft.obstacle = Some(obstacle),
                        }
                    }
                }
                if draft.binding.spec.placement.is_some() {
                    claim::record(&mut draft.binding.metadata, Some(policy));
                }
            }
        }
        if draft.binding.spec.placement.is_some() {
            // Neither a lazy policy nor an obstacle may keep a permission to delete data in force.
            let asks = matches!(choice.claim, Claim::By(policy) if policy.metadata.is_set(annotation::DELETE_DATA));
            draft.binding.metadata.annotate(annotation::DELETE_DATA, asks.then_some("true"));
        }
        let labels = &mut draft.binding.metadata.labels;
        match step.ctx.fleet.rollout_name(&step.view.key, Some(template.object)) {
            Some(rollout) => labels.insert(label::ROLLOUT.to_owned(), rollout.to_owned()),
            None => labels.remove(label::ROLLOUT),
        };
        draft.obstacle.iter().for_each(|obstacle| obstacle.note(&mut step.decision));
        draft
    }

    /// Whether a policy places it or another binding needs it.
    pub fn is_wanted(&self) -> bool {
        self.binding.spec.placement.is_some() || !self.binding.spec.required_by.is_empty()
    }

    /// Makes the binding the template's own. It keeps the permanent ID that it, its Works or its copies have.
    pub fn adopt(&mut self, template: &Template, view: &View) {
        let (scope, object) = (self.binding.scope(), template.object);
        let (meta, resource) = (&mut self.binding.metadata, &mut self.binding.spec.resource);
        if resource.uid != template.meta.uid {
            // The garbage collector takes the owner off a binding whose template is deleted with `--cascade=orphan`.
            let was_orphaned = !resource.uid.is_empty() && !meta.owner_references.iter().any(|it| it.names(&view.key));
            meta.annotate(annotation::ORPHANED, was_orphaned.then_some(&resource.uid));
        }
        if resource.api_version.is_empty() {
            resource.api_version = object.api_version().to_owned();
        }
        resource.kind = object.kind().to_owned();
        resource.namespace.clone_from(&template.meta.namespace);
        resource.name.clone_from(&template.meta.name);
        resource.uid.clone_from(&template.meta.uid);

        let is_owner = |owner: &OwnerReference| {
            // The garbage collector cannot follow a reference in a version that is no longer served.
            owner.names(&view.key) && owner.uid == resource.uid && owner.api_version == object.api_version()
        };
        if !meta.owner_references.iter().any(is_owner) {
            meta.owner_references.retain(|owner| !owner.controller && !owner.names(&view.key));
            meta.owner_references.push(OwnerReference {
                api_version: object.api_version().to_owned(),
                kind: resource.kind.clone(),
                name: resource.name.clone(),
                uid: resource.uid.clone(),
                controller: true,
                block_owner_deletion: true,
                ..OwnerReference::default()
            });
        }
        meta.set_finalizer(scope.finalizer, true);
        meta.labels.entry(scope.id_label.to_owned()).or_insert_with(|| {
            let of_works = view.works.iter().filter_map(|work| work.metadata.label(scope.id_label));
            let of_copies = view.copies.iter().filter_map(|copy| copy.object.label(scope.id_label));
            of_works.chain(of_copies).find(|id| !id.is_empty()).map_or_else(|| view.key.hash().as_uuid(), str::to_owned)
        });
    }

    /// Adds Fleetwake's own marks, and the digest of the template unless the binding is behind it.
    pub fn mark(&mut self, template: &Template, key: &Reference) {
        let meta = &mut self.binding.metadata;
        meta.labels.insert(label::REFERENCE.to_owned(), key.hash().to_string());
        meta.annotations.insert(annotation::OWNER.to_owned(), key.to_string());
        if self.standing != Standing::Behind {
            meta.annotations.insert(annotation::TEMPLATE_DIGEST.to_owned(), template.digest.clone());
        }
    }
}

/// Whether Fleetwake has never refreshed this binding.
pub fn is_inherited(binding: &Binding) -> bool {
    binding.template_digest().is_none()
}

/// The rules that a binding's starting shares follow, if they are edited before the scheduler has seen them. It would
/// otherwise take the shares to follow the new ones.
fn outdated_rules(stored: &Binding, new: &Binding) -> Option<String> {
    let is_unrecorded =
        [annotation::APPLIED_PLACEMENT, annotation::RULES].iter().all(|key| stored.metadata.annotation(key).is_none());
    if !is_unrecorded || stored.spec.clusters.is_empty() {
        return None;
    }
    let [old, new] = [stored, new].map(|it| Some(it.spec.placement.clone()?.with_defaults().digest()));
    old.filter(|old| new.is_some_and(|new| new != *old))
}

/// Brings the stored binding to the draft. Returns whether it is there already.
pub fn update(stored: &Binding, mut draft: Draft, template: &Template, view: &View, decision: &mut Decision) -> bool {
    draft.adopt(template, view);
    let changes_owner = draft.binding.metadata.owner_references != stored.metadata.owner_references;
    // An orphaning delete also leaves a binding without an owner, and must not be undone.
    if changes_owner && !template.is_confirmed(view, decision) {
        return false;
    }
    let changes_meaning = draft.binding != *stored;
    if !changes_meaning && is_inherited(stored) && draft.standing != Standing::Held {
        return true;
    }
    draft.mark(template, &view.key);
    if draft.binding == *stored {
        return true;
    }
    // By itself the version would raise the binding's generation, which the scheduler answers with one more write.
    if draft.standing == Standing::Current && draft.binding.spec != stored.spec {
        draft.binding.spec.resource.resource_version.clone_from(&template.meta.resource_version);
    }
    let outdated_rules = outdated_rules(stored, &draft.binding);
    draft.binding.metadata.annotations.extend(outdated_rules.clone().map(|it| (annotation::RULES.to_owned(), it)));
    let (precondition, why) = match (changes_owner, changes_meaning) {
        (true, _) => (Precondition::Version, "adopt the binding for the template as it is now"),
        _ if outdated_rules.is_some() => (Precondition::Version, "refresh the binding before its first placement"),
        (false, true) => (Precondition::Uid, "refresh the binding from its template, policy and dependents"),
        (false, false) => (Precondition::Uid, "record the template's version"),
    };
    // Until the digest is stored, an edit of a lazy policy would be mistaken for part of the template's change.
    let pace = if changes_meaning || draft.is_lazy { Pace::Now } else { Pace::Soon };
    let write = Write::update(stored, &draft.binding, precondition, why);
    let is_there = write.is_none();
    decision.write(write.map(|write| write.paced(pace)));
    is_there
}
