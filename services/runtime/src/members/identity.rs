//! Which Cluster may represent a member. A member's identity is the UID of its `kube-system` namespace.
//!
//! `spec.id` may be any text, so the identity that a Cluster first led to is kept in a condition. A condition survives
//! in Karmada's schema and in that of every release, where a new field would be pruned.

use std::collections::{BTreeSet, HashMap};

use fleetwake_events::Fleet;
use fleetwake_schemas::{Cluster, Condition, ReasonCode, condition, keys::annotation};

use super::Fault;

const IDENTIFIED: &str = "Identified";

/// The condition that records an identity.
pub fn record(identity: &str) -> Condition {
    let message = format!("the UID of the member's kube-system is {identity}");
    Condition::new(IDENTIFIED, true, ReasonCode::MemberIdentified, message)
}

/// The identity that a Cluster has on record. An agent puts that of a pull-mode cluster in `spec.id`.
pub fn recorded(cluster: &Cluster) -> Option<&str> {
    if !cluster.is_push() {
        return Some(cluster.spec.id.as_str()).filter(|id| !id.is_empty());
    }
    condition::find(&cluster.status.conditions, IDENTIFIED)?.message.rsplit(' ').next()
}

/// Why nothing may go through a Cluster, if its status says that it does not lead to a member of its own.
pub fn bar(cluster: &Cluster) -> Option<&str> {
    let ready = condition::find(&cluster.status.conditions, condition::READY)?;
    is_bar(&ready.reason).then_some(&ready.message)
}

/// Whether this reason of `Ready` says that a Cluster does not lead to a member of its own.
pub fn is_bar(reason: &ReasonCode) -> bool {
    [ReasonCode::WrongMember, ReasonCode::MemberTaken, ReasonCode::MemberIsHub].contains(reason)
}

/// For each identity, the Clusters that have a claim to it.
#[derive(Default)]
pub(super) struct Claimants {
    /// The version of the fleet that `recorded` is for.
    fleet: Fleet,
    recorded: HashMap<String, Vec<String>>,
    /// Those that this process has accepted, which may have no record yet.
    admitted: HashMap<String, BTreeSet<String>>,
}

impl Claimants {
    pub(super) fn note_admitted(&mut self, cluster: &Cluster, identity: &str) {
        self.admitted.entry(identity.to_owned()).or_default().insert(cluster.metadata.name.clone());
    }

    pub(super) fn retain(&mut self, is_in_fleet: impl Fn(&str) -> bool) {
        self.admitted.values_mut().for_each(|names| names.retain(|name| is_in_fleet(name)));
        self.admitted.retain(|_, names| !names.is_empty());
    }

    /// Whether `own` is known to represent the member `seen` and no other Cluster is, so that none outranks it.
    pub(super) fn is_only(&mut self, own: Claim, seen: &str, fleet: &Fleet) -> bool {
        if own.remembered() != Some(seen) || own.cluster.metadata.is_terminating() {
            return false;
        }
        if !self.fleet.clusters.ptr_eq(&fleet.clusters) {
            self.fleet.clusters = fleet.clusters.clone();
            self.recorded.clear();
            for (name, identity) in fleet.clusters.iter().filter_map(|(name, it)| Some((name, recorded(it)?))) {
                self.recorded.entry(identity.to_owned()).or_default().push(name.clone());
            }
        }
        let mut all =
            self.recorded.get(seen).into_iter().flatten().chain(self.admitted.get(seen).into_iter().flatten());
        all.all(|name| *name == own.cluster.metadata.name || !fleet.clusters.contains_key(name))
    }
}

/// A Cluster, and the identity that this process has accepted for it.
#[derive(Clone, Copy)]
pub(super) struct Claim<'a> {
    pub cluster: &'a Cluster,
    pub admitted: Option<&'a str>,
}

impl<'a> Claim<'a> {
    pub(super) fn remembered(self) -> Option<&'a str> {
        recorded(self.cluster).or(self.admitted)
    }

    /// Whether this Cluster's address has to be tried before `own` may represent the member `seen`.
    pub(super) fn may_displace(self, own: Self, seen: &str) -> bool {
        let may_answer = !self.cluster.is_lost() || bar(self.cluster).is_some();
        let matters = own.yields_to(self) || self.rank(seen) < own.rank(seen);
        self.cluster.is_push() && self.remembered().is_none() && may_answer && matters
    }

    /// A Cluster that is being renamed must not release the copies that its successor is about to adopt.
    fn yields_to(self, other: Self) -> bool {
        let own = &self.cluster.metadata;
        own.is_terminating() && !own.is_set(annotation::DELETE_WORKLOADS) && !other.cluster.metadata.is_terminating()
    }

    /// The Cluster with the lowest rank gets the member. Every process must reach the same order, so a recorded
    /// identity outranks one that only this process remembers.
    fn rank(self, seen: &str) -> impl Ord + use<'a> {
        let Cluster { metadata, spec, .. } = self.cluster;
        let is_recorded = recorded(self.cluster) == Some(seen);
        let standing = (!is_recorded, !is_recorded && self.remembered() != Some(seen));
        (standing, metadata.is_terminating(), spec.id != seen, metadata.creation_timestamp, metadata.name.as_str())
    }
}

/// Whether `own` may represent the member `seen` at its address. `rivals` are the other Clusters for that member.
pub(super) fn judge(own: Claim, seen: &str, is_hub: bool, rivals: &[Claim]) -> Result<(), Fault> {
    let fault = |reason, message: String| Err(Fault { reason, message });
    let taken = |message| fault(ReasonCode::MemberTaken, message);
    if is_hub {
        let message = "its address leads to the hub, where each copy would overwrite its own template";
        return fault(ReasonCode::MemberIsHub, message.into());
    }
    let holder = rivals.iter().min_by_key(|rival| rival.rank(seen));
    if let Some(first) = own.remembered().filter(|first| *first != seen && own.cluster.spec.id != seen) {
        let message = match holder {
            Some(holder) => format!("its address leads to the member of the Cluster {}", holder.cluster.metadata.name),
            None => format!(
                "its address leads to the cluster {seen}, not to {first}. If the member was rebuilt, run \
                 `fleetwake join {} --replace`, or set spec.id to {seen}",
                own.cluster.metadata.name
            ),
        };
        return fault(ReasonCode::WrongMember, message);
    }
    if let Some(holder) = holder.filter(|holder| holder.rank(seen) < own.rank(seen)) {
        return taken(format!("its member is in the fleet already, as {}", holder.cluster.metadata.name));
    }
    match rivals.iter().find(|rival| own.yields_to(**rival)) {
        Some(heir) => taken(format!("its member and the copies there pass to {}", heir.cluster.metadata.name)),
        None => Ok(()),
    }
}

#[cfg(test)]
mod tests {
    use fleetwake_schemas::{Meta, Time, cluster::ClusterSpec, kind};
    use jiff::Timestamp;

    use super::*;

    /// From a name and words such as `id=x`, `record=x`, `late`, `leaving`, `deleting` and `pull`.
    fn cluster(description: &str) -> Cluster {
        let mut words = description.split(' ');
        let mut cluster = Cluster::new(&kind::CLUSTER, Meta::named("", words.next().unwrap()), ClusterSpec::default());
        for word in words {
            match word.split_once('=').unwrap_or((word, "")) {
                ("id", id) => cluster.spec.id = id.into(),
                ("record", id) => condition::set(&mut cluster.status.conditions, record(id), Timestamp::UNIX_EPOCH),
                ("late", _) => cluster.metadata.creation_timestamp = Some(Time(Timestamp::MAX)),
                ("leaving", _) => cluster.metadata.deletion_timestamp = Some(Time::default()),
                ("deleting", _) => cluster.metadata.annotate(annotation::DELETE_WORKLOADS, Some("true")),
                ("pull", _) => cluster.spec.sync_mode = fleetwake_schemas::cluster::SyncMode::Pull,
                other => panic!("{other:?}"),
            }
        }
        cluster
    }

    fn claim(cluster: &Cluster) -> Claim<'_> {
        Claim { cluster, admitted: None }
    }

    #[test]
    fn one_cluster_speaks_for_a_member_and_only_for_its_own() {
        for (story, own, rivals, expected) in [
            ("an id may be any text", "a id=11111111-1111-1111-1111-111111111111", vec![], None),
            ("the same as before", "a id=a record=x", vec![], None),
            ("a stranger", "a id=a record=y", vec![], Some(ReasonCode::WrongMember)),
            ("another's member", "a record=y", vec!["b record=x"], Some(ReasonCode::WrongMember)),
            ("rebuilt, and accepted", "a id=x record=y", vec![], None),
            ("no id takes a member away", "a id=x record=y", vec!["b late record=x"], Some(ReasonCode::MemberTaken)),
            ("a twin", "a id=x", vec!["b late record=x"], Some(ReasonCode::MemberTaken)),
            ("the twin's original", "b late record=x", vec!["a id=x"], None),
            ("an agent's member", "a", vec!["b late pull id=x"], Some(ReasonCode::MemberTaken)),
            ("new together, and younger", "a late", vec!["b"], Some(ReasonCode::MemberTaken)),
            ("new together, and named by its id", "b late id=x", vec!["a"], None),
            ("renamed", "a record=x leaving", vec!["b late"], Some(ReasonCode::MemberTaken)),
            ("the new name waits", "b late", vec!["a record=x leaving"], Some(ReasonCode::MemberTaken)),
            ("its workloads are to go", "a record=x leaving deleting", vec!["b late"], None),
            ("both leave", "a record=x leaving", vec!["b late leaving"], None),
            ("a twin deletes nothing", "b late leaving deleting", vec!["a record=x"], Some(ReasonCode::MemberTaken)),
        ] {
            let (own, rivals) = (cluster(own), rivals.into_iter().map(cluster).collect::<Vec<_>>());
            let verdict = judge(claim(&own), "x", false, &rivals.iter().map(claim).collect::<Vec<_>>());
            assert_eq!(verdict.err().map(|fault| fault.reason), expected, "{story}");
        }
        assert_eq!(judge(claim(&cluster("a id=x")), "x", true, &[]).unwrap_err().reason, ReasonCode::MemberIsHub);
    }

    #[test]
    fn without_a_record_a_process_goes_by_what_it_saw_first() {
        let (own, other) = (cluster("a"), cluster("b late record=x"));
        let admitted = |identity| Claim { cluster: &own, admitted: Some(identity) };
        assert_eq!(judge(admitted("y"), "x", false, &[]).unwrap_err().reason, ReasonCode::WrongMember);
        assert_eq!(judge(admitted("x"), "x", false, &[claim(&other)]).unwrap_err().reason, ReasonCode::MemberTaken);
        assert!(judge(claim(&other), "x", false, &[admitted("x")]).is_ok());
    }

    #[test]
    fn no_two_clusters_for_a_member_are_ever_both_let_through() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let words = ["id=x", "record=x", "record=y", "late", "leaving", "deleting"];
            let mut describe = |name| [vec![name], words.into_iter().filter(|_| random.bool()).collect()].concat();
            let all = ["a", "b", "c"].map(|name| cluster(&describe(name).join(" ")));
            let is_let_through = |own: &&Cluster| {
                let rivals: Vec<_> = all.iter().filter(|other| other != own).map(claim).collect();
                judge(claim(own), "x", false, &rivals).is_ok()
            };
            assert!(all.iter().filter(is_let_through).count() <= 1, "{all:?}");
        }
    }
}
