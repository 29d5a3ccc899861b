//! A template that was deleted and created again with other content, which may need a new copy.

use std::task::{Poll, ready};

use fleetwake_events::{Cascade, Precondition, Query, Write};
use fleetwake_interpreter::{
    Interpreter,
    lifecycle::{holds_data, runs_to_completion},
};
use fleetwake_json::Value;
use fleetwake_schemas::{
    ReasonCode, Work,
    json::{self, Untyped},
    kind,
};

use crate::{cascade, claims, defaults, fields, manifest, release, step::Step};

/// The fields of a Pod that are retained because it cannot change them, and that a user may also have written.
const PLACING: [&str; 5] = ["nodeName", "nodeSelector", "tolerations", "serviceAccountName", "serviceAccount"];

/// A copy that was made from an earlier template with the same name as the manifest's.
pub struct Recreation<'r> {
    work: &'r Work,
    manifest: &'r Value,
    copy: &'r Value,
}

impl<'r> Recreation<'r> {
    /// `None` for an edit, and for a restore, which changes no content.
    pub fn of(work: &'r Work, manifest: &'r Value, copy: &'r Value, interpreter: &Interpreter) -> Option<Self> {
        let is_recreated = manifest::is_managed(copy)
            && manifest::is_of_another_template(manifest, copy)
            && release::may_be_new(manifest, copy, interpreter);
        is_recreated.then_some(Self { work, manifest, copy })
    }

    /// Takes back what a Pod retains of its predecessor, which would hide that it has to be replaced.
    pub fn undo_retention(&self, retained: &mut Value) {
        if (self.copy.api_version(), self.copy.kind()) == ("v1", "Pod") && self.may_replace() {
            for field in PLACING {
                match self.manifest["spec"].get(field) {
                    Some(wanted) => json::set(retained, &["spec", field], wanted.clone()),
                    None => drop(json::remove(retained, &["spec", field])),
                }
            }
        }
    }

    /// Deletes the copy, which cannot be updated. Ready if it has to stay.
    pub fn replace(&self, step: &mut Step) -> Poll<()> {
        if !self.may_replace() || !ready!(self.would_be_created(step)) || ready!(claims::go_with(step, self.copy)) {
            return Poll::Ready(());
        }
        ready!(step.confirm(self.work));
        let cascade = if self.orphans() { Cascade::Orphan } else { Cascade::Background };
        let cascade = ready!(cascade::choose(step, self.copy, cascade));
        let why = "its template was re-created, and the member cannot make the change in place";
        step.note(ReasonCode::Recreating, format!("{}: {why}", step.target_of(self.manifest)));
        step.write(Write { cascade, ..Write::delete(self.copy, Precondition::Uid, why).on(step.cluster) });
        Poll::Pending
    }

    fn may_replace(&self) -> bool {
        let keeps_claims = self.copy.kind() == "StatefulSet" && self.orphans();
        !self.work.spec.preserve_resources_on_deletion
            && !kind::NAMESPACE.describes(self.copy)
            // A new run comes with a new Work.
            && !runs_to_completion(self.copy)
            && (!holds_data(self.copy) || keeps_claims)
    }

    /// A StatefulSet that would take its claims along hands them, and its pods, to a successor that selects the same.
    fn orphans(&self) -> bool {
        cascade::is_orphaned(self.work, self.copy)
            || (holds_data(self.copy) && self.copy["spec"]["selector"] == self.manifest["spec"]["selector"])
    }

    /// Dry-runs the new copy's creation, without the exclusive values (such as node ports) that the old copy holds.
    fn would_be_created(&self, step: &mut Step) -> Poll<bool> {
        let new = manifest::prepare(&step.view.key, self.work, self.manifest);
        let mut new = ready!(defaults::localize(step, self.work, new, None));
        if new.kind() == "Service" {
            let held: Vec<_> = self.copy["spec"]["ports"].items().iter().map(|port| &port["nodePort"]).collect();
            let ports = new.pointer_mut("/spec/ports").and_then(Value::as_array_mut).into_iter().flatten();
            ports
                .filter(|port| held.contains(&&port["nodePort"]))
                .for_each(|port| drop(json::remove(port, &["nodePort"])));
            json::remove(&mut new, &["spec", "healthCheckNodePort"]);
        } else if kind::PRIORITY_CLASS.describes(&new) && self.copy["globalDefault"] == true {
            json::remove(&mut new, &["globalDefault"]);
        }
        let trial = step.target_of(self.manifest).asking(Query::WouldCreate(new.to_string()));
        step.read(trial).map(|answer| answer.is_some())
    }
}

/// Whether a headless Service is to get an address. The member would accept that update, and put `None` back.
pub fn would_stay_headless(desired: &Value, copy: &Value, is_recreated: bool) -> bool {
    let spec = &desired["spec"];
    let wants_address = spec["type"] != "ExternalName" && spec["clusterIP"].as_str().is_none_or(str::is_empty);
    let was_asked_for = || fields::ours(copy).is_some_and(|ours| ours["f:spec"].get("f:clusterIP").is_some());
    (copy.api_version(), copy.kind()) == ("v1", "Service")
        && copy["spec"]["clusterIP"] == "None"
        && wants_address
        && (is_recreated || was_asked_for())
}
