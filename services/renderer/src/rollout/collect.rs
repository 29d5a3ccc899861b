//! Comparing the hub with the newest revision, and storing the next one once the hub has settled.

use std::collections::{BTreeMap, BTreeSet};

use fleetwake_events::{Context, Decision, Fleet, Target, View, Write, rollout_part::TemplatePart, semantic};
use fleetwake_interpreter::Interpreter;
use fleetwake_json::{Value, json};
use fleetwake_schemas::{
    Binding, Condition, Kind, Meta, OverridePolicy, ReasonCode, RefHash, Reference, Work, condition,
    json::{self, Untyped, to_json},
    keys::{annotation, label},
    kind,
    meta::OwnerReference,
    rollout::{self, Collecting, Revision, RevisionSpec, StagedRollout, StoredObject, UNSTAGED, is_configuration},
};
use serde::Deserialize;

use super::{
    facts::{Facts, read_binding, read_work},
    inventory,
    progress::end_of,
    requests,
};
use crate::{
    binding, overrides,
    revision::{self, Revisions, Stored},
};

/// etcd takes 1.5 MiB by default, and the API server adds some metadata.
const MAX_REVISION_BYTES: usize = 1400 << 10;

/// Why collecting cannot go on.
pub enum Stop {
    /// Reads or writes are outstanding.
    Pending,
    Stalled(ReasonCode, String),
}

pub struct Collector<'a, 'd> {
    pub decision: &'d mut Decision,
    pub view: &'a View,
    pub ctx: &'a Context<'a>,
    pub facts: &'a Facts,
}

/// The labelled objects and their override policies, from live reads.
#[derive(Default)]
struct Hub<'a> {
    templates: BTreeMap<Reference, &'a Value>,
    policies: Fleet,
    /// The objects of a revision that were deleted, as opposed to those that only lost the label.
    deleted: BTreeSet<Reference>,
}

/// Identifies the versions of these templates and of their override policies. It tells nothing of a Secret's content.
pub fn fingerprint<'a>(templates: impl IntoIterator<Item = &'a TemplatePart>, policies: &Fleet) -> String {
    let version = |it: &TemplatePart| {
        (
            Reference::of(&it.outline).to_string(),
            json!([it.digest, it.generation, policy_versions(&it.outline, policies)]),
        )
    };
    semantic::digest(&Value::Object(templates.into_iter().map(version).collect())).to_string()
}

fn policy_versions(template: &Value, policies: &Fleet) -> Value {
    let relevant = overrides::relevant(template, policies).into_iter();
    relevant.map(|it| json!([it.metadata.uid, it.metadata.generation, it.has_variables()])).collect()
}

impl<'a> Collector<'a, '_> {
    pub fn collect(mut self, rollout: &mut StagedRollout, revisions: &mut Revisions) -> Result<(), Stop> {
        let status = &rollout.status;
        let is_compared = status.compared == fingerprint(self.facts.templates.values(), self.ctx.fleet)
            && status.observed_generation == rollout.metadata.generation
            && (status.revision == 0 || revisions.contains_key(&status.revision) || status.collecting.is_some())
            && !(status.is_stalled() && status.failure.is_none());
        if is_compared && !self.has_settled(rollout) {
            return Ok(());
        }
        let hub = self.read_hub(rollout, revisions)?;
        let unstaged = self.unstaged(&hub).ok_or(Stop::Pending)?;
        let (status, fleet) = (&mut rollout.status, self.ctx.fleet);
        condition::set_or_clear(&mut status.conditions, UNSTAGED, unstaged, self.ctx.now);
        let parts: Vec<_> = hub.templates.values().map(|template| TemplatePart::of(template)).collect();
        status.compared = fingerprint(&parts, &hub.policies);

        let is_unused = status.revision == 0 && hub.templates.is_empty();
        let is_stored = revisions.get(&status.revision).is_some_and(|newest| hub.equals(newest, fleet));
        // A new `release` announces edits that the same apply may not have made yet.
        if !is_unused && (!is_stored || status.release != rollout.spec.release) {
            let digest = hub.digest(&rollout.spec.release, fleet);
            if status.collecting.as_ref().is_none_or(|collecting| collecting.digest != digest) {
                status.collecting = Some(Collecting { digest, since: self.ctx.now.into(), ..Collecting::default() });
            }
            if !self.has_settled(rollout) {
                return Ok(());
            }
            if !is_stored {
                self.store(rollout, revisions, &hub)?;
            }
            rollout.status.release.clone_from(&rollout.spec.release);
        }
        rollout.status.collecting = None;
        let generations = hub.templates.iter().map(|(key, template)| (key.clone(), template.generation())).collect();
        rollout.status.objects = inventory::objects(rollout, revisions, self.facts, Some(&generations));
        Ok(())
    }

    fn has_settled(&mut self, StagedRollout { spec, status, .. }: &StagedRollout) -> bool {
        let collecting = status.collecting.as_ref().filter(|_| !spec.paused);
        collecting.is_some_and(|it| !self.decision.waits_until(end_of(it.since, spec.settle()), self.ctx.now))
    }

    /// Reads every object that anything has named, since the log may lack a template whose kind is not listed yet.
    fn read_hub(&mut self, rollout: &StagedRollout, revisions: &Revisions) -> Result<Hub<'a>, Stop> {
        let (namespace, mut hub) = (&rollout.metadata.namespace, Hub::default());
        let bound = self.facts.bindings.iter().map(|(key, it)| (key.clone(), it.api_version.as_str()));
        let listed = rollout.status.objects.iter().map(|it| (it.key(namespace), it.api_version.as_str()));
        let logged = self.facts.templates.iter().map(|(key, it)| (key.clone(), it.outline.api_version()));
        let named: BTreeMap<_, _> = bound.chain(listed).chain(logged).collect();
        named.into_iter().for_each(|(key, version)| self.read_template(&mut hub, key, version));
        // A workload must not be stored without a new ConfigMap or Secret that the log has yet to show.
        self.configuration_used(&hub).into_iter().for_each(|key| self.read_template(&mut hub, key, "v1"));
        let known = hub.templates.values().flat_map(|template| overrides::relevant(template, self.ctx.fleet));
        let known = known
            .map(|it| Target::hub(Kind::new(&it.api_version, &it.kind), &it.metadata.namespace, &it.metadata.name));
        let stored = revisions.get(&rollout.status.revision).into_iter().flat_map(|it| &it.spec.overrides);
        let policies = known.chain(stored.map(Target::of)).collect::<BTreeSet<_>>().into_iter();
        hub.policies = revision::indexed(policies.filter_map(|target| self.decision.read(self.view, target).present()));
        if !self.decision.reads.is_empty() {
            return Err(Stop::Pending);
        }
        let unreadable =
            [self.ctx.fleet, &hub.policies].into_iter().find_map(|it| overrides::unreadable(it, namespace));
        match unreadable.cloned() {
            Some(policy) => Err(Stop::Stalled(ReasonCode::OverrideUnreadable, format!("{policy} cannot be read"))),
            None => Ok(hub),
        }
    }

    fn read_template(&mut self, hub: &mut Hub<'a>, key: Reference, version: &str) {
        let found =
            self.decision.read(self.view, Target::hub(Kind::new(version, &key.kind), &key.namespace, &key.name));
        match found.present().filter(|template| !template.is_terminating()) {
            Some(it) if rollout::named_by(it) == Some(&self.view.key.name) => _ = hub.templates.insert(key, it),
            Some(_) => {}
            None => _ = hub.deleted.insert(key),
        }
    }

    /// The ConfigMaps and Secrets that the labelled objects name.
    fn configuration_used(&self, hub: &Hub) -> BTreeSet<Reference> {
        let (interpreter, namespace) = (Interpreter::new(self.ctx.fleet), &self.view.key.namespace);
        let used = hub.templates.values().flat_map(|template| interpreter.dependencies(template).unwrap_or_default());
        let used = used.map(|it| Reference::new(&it.api_version, &it.kind, namespace, &it.name));
        used.filter(|key| is_configuration(key) && !key.name.is_empty()).collect()
    }

    /// The condition that names the configuration which would change everywhere at once. `None` until that is read.
    fn unstaged(&mut self, hub: &Hub) -> Option<Option<Condition>> {
        let (namespace, mut names) = (&self.view.key.namespace, Vec::new());
        for key in self.configuration_used(hub) {
            let found = self.decision.read(self.view, Target::hub(Kind::new("v1", &key.kind), namespace, &key.name));
            if found.present().is_some_and(|object| rollout::named_by(object).is_none()) {
                names.push(format!("{} {}", key.kind, key.name));
            }
        }
        let message =
            format!("without the label {}, edits reach every cluster at once: {}", label::ROLLOUT, names.join(", "));
        let unstaged = (!names.is_empty()).then(|| Condition::new(UNSTAGED, true, ReasonCode::LabelMissing, message));
        self.decision.reads.is_empty().then_some(unstaged)
    }

    /// Creates the next revision, and then makes the status name it.
    fn store(&mut self, rollout: &mut StagedRollout, revisions: &mut Revisions, hub: &Hub) -> Result<(), Stop> {
        let (meta, fleet) = (&rollout.metadata, self.ctx.fleet);
        let stable = revisions.get(&rollout.status.stable_revision);
        let is_stable = stable.is_some_and(|stable| hub.equals(stable, fleet));
        let is_running = rollout.status.stable_revision == 0 && self.runs_everywhere(hub).ok_or(Stop::Pending)?;
        let earlier: Vec<_> = stable.into_iter().chain(revisions.get(&rollout.status.revision)).collect();
        // The Works of an earlier rollout of this name must not pass for those of a new revision.
        let on_works = self.facts.works.values().flat_map(BTreeMap::values).map(|work| work.revision);
        let mut number = on_works.fold(rollout.status.revision, i64::max);
        let stored = loop {
            number = number.saturating_add(1);
            let wanted = hub.revision(number, &rollout.spec.release, &earlier, fleet);
            let target = revision::target(&meta.namespace, &meta.name, number);
            let Some(found) = self.decision.read(self.view, target.clone()).known().ok_or(Stop::Pending)? else {
                return Err(self.create(meta, &target, wanted));
            };
            // A crash can leave a revision that no status names. It is used if it fits, and otherwise deleted later.
            let is_own = |it: &Revision| it.metadata.owner_references.iter().any(|owner| owner.uid == meta.uid);
            let found = Revision::deserialize(found).ok().filter(is_own).map(|it| Stored::new(it.spec));
            let numbers = |spec: &RevisionSpec| spec.objects.iter().map(|it| it.changed_in).collect::<Vec<_>>();
            if let Some(found) = found.filter(|it| hub.equals(it, fleet) && numbers(&it.spec) == numbers(&wanted)) {
                break found;
            }
        };
        let changed = stored.spec.objects.iter().filter(|it| it.changed_in == number);
        let changed: Vec<_> =
            changed.map(|it| format!("{} {}", it.template.kind(), it.template.meta("name"))).collect();
        self.decision.note(ReasonCode::RevisionStored, format!("revision {number} changes [{}]", changed.join(", ")));
        revisions.insert(number, stored);
        requests::begin(rollout, number, is_stable || is_running, self.ctx.now.into());
        Ok(())
    }

    fn create(&mut self, owner: &Meta, target: &Target, spec: RevisionSpec) -> Stop {
        if let Some(refusal) = self.view.refusals.get(target) {
            return Stop::Stalled(
                ReasonCode::RevisionRefused,
                format!("the hub refused the revision: {}", refusal.message),
            );
        }
        let mut meta = Meta::named(&target.namespace, &target.name);
        meta.labels.insert(label::ROLLOUT.to_owned(), owner.name.clone());
        let (api_version, kind) = (kind::STAGED_ROLLOUT.api_version.into(), kind::STAGED_ROLLOUT.kind.into());
        let (name, uid) = (owner.name.clone(), owner.uid.clone());
        meta.owner_references.push(OwnerReference {
            api_version,
            kind,
            name,
            uid,
            controller: true,
            ..Default::default()
        });
        let object = to_json(&Revision::new(&kind::ROLLOUT_REVISION, meta, spec));
        if object.to_string().len() > MAX_REVISION_BYTES {
            let message = format!("the labelled objects take over {} KiB together", MAX_REVISION_BYTES >> 10);
            return Stop::Stalled(ReasonCode::RevisionRefused, message);
        }
        self.decision.write(Write::create_untyped(object, "the labelled objects have settled"));
        Stop::Pending
    }

    /// Whether the app runs somewhere, and every cluster has what the hub's templates give. `None` until that is read.
    fn runs_everywhere(&mut self, hub: &Hub) -> Option<bool> {
        let (mut runs, mut is_same) = (false, true);
        for (key, template) in &hub.templates {
            let binding = read_binding(self.decision, self.view, key).flatten();
            let Some(binding) = binding.and_then(|binding| Binding::deserialize(binding).ok()) else {
                is_same &= !crate::removal::is_selected(template, self.ctx);
                continue;
            };
            let targets = binding.spec.targets().into_iter();
            let works =
                targets.filter_map(|it| Work::deserialize(read_work(self.decision, self.view, key, &it.name)??).ok());
            let works: Vec<_> = works.collect();
            runs |= !works.is_empty();
            let live = self.view.live.iter().filter(|(target, _)| target.identity() == *key);
            let live = live.map(|(target, found)| (target.clone(), found.clone())).collect();
            let own = View { key: key.clone(), works, live, ..View::default() };
            is_same &= binding.has_scheduling_result()
                && binding::is_rendered(self.decision, &own, self.ctx, &binding, template);
        }
        self.decision.reads.is_empty().then_some(runs && is_same)
    }
}

impl Hub<'_> {
    /// The object as a revision holds it, if it is the same as on the hub, overrides included.
    fn unchanged_in<'r>(&self, revision: &'r Stored, key: &Reference, fleet: &Fleet) -> Option<&'r StoredObject> {
        let now = revision::content_with_overrides(self.templates.get(key)?, &self.policies, fleet);
        let stored = revision.spec.object(key)?;
        (revision::content_with_overrides(&stored.template, &revision.overrides, fleet) == now).then_some(stored)
    }

    /// Most deletions act at once. They leave nothing to roll out, so a Job that expires starts no new revision.
    fn equals(&self, revision: &Stored, fleet: &Fleet) -> bool {
        let is_known = |key: Reference| {
            self.templates.contains_key(&key) || (self.deleted.contains(&key) && !is_configuration(&key))
        };
        self.templates.keys().all(|key| self.unchanged_in(revision, key, fleet).is_some())
            && revision.spec.objects.iter().map(StoredObject::key).all(is_known)
    }

    /// Changes with every edit but a scale. Viewers of the rollout see it, so a Secret counts by its version.
    fn digest(&self, release: &str, fleet: &Fleet) -> String {
        let content =
            |it: &Value| if it.is_secret() { semantic::template_digest(it) } else { revision::content(it, fleet) };
        let objects: Value =
            self.templates.values().map(|it| json!([content(it), policy_versions(it, &self.policies)])).collect();
        RefHash::of_parts(&[release, &objects.to_string()]).to_string()
    }

    fn revision(&self, number: i64, release: &str, earlier: &[&Stored], fleet: &Fleet) -> RevisionSpec {
        let (mut objects, mut policies) = (Vec::new(), BTreeMap::new());
        for (key, template) in &self.templates {
            for policy in overrides::relevant(template, &self.policies) {
                let (meta, kind) = (&policy.metadata, Kind::new(&policy.api_version, &policy.kind));
                let bare = || {
                    let mut bare = Meta::named(&meta.namespace, &meta.name);
                    bare.annotate(annotation::VARIABLES, meta.annotation(annotation::VARIABLES));
                    to_json(&OverridePolicy::new(&kind, bare, policy.spec.clone()))
                };
                policies.entry((&meta.namespace, &meta.name)).or_insert_with(bare);
            }
            let unchanged = earlier.iter().find_map(|revision| self.unchanged_in(revision, key, fleet));
            let mut stored = Value::clone(template);
            json::remove(&mut stored, &["status"]);
            objects.push(StoredObject {
                template: stored,
                changed_in: unchanged.map_or(number, |it| it.changed_in),
                dependencies: Interpreter::new(fleet).dependencies(template).unwrap_or_default(),
                ..StoredObject::default()
            });
        }
        let overrides = policies.into_values().collect();
        RevisionSpec { number, release: release.to_owned(), objects, overrides, ..RevisionSpec::default() }
    }
}
