//! What files would change on a running fleet.

pub mod diff;
pub mod helm;
mod overlay;
pub mod update;

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use fleetwake_events::{Action, Address, Target, address::is_input, capacity::Capacity};
use fleetwake_json::Value;
use fleetwake_schemas::{
    Reference, Work,
    json::{self, Untyped},
    kind,
};
use jiff::Timestamp;
use serde::Deserialize;

use self::{
    helm::Release,
    update::{Answer, Applier, Update},
};
use crate::{
    input::{Hub, Input, Invalid, defaults},
    members,
    outcome::{Outcome, Outcomes, key_title, outcomes},
    plan::{Baseline, Options, PLANNING, Plan},
    text::some_of,
    world::{CallWebhook, Entry, Unsettled, World},
};

/// Files that have been checked against a hub. The caller may put each [`Update`] to the hub before it asks for the
/// plan.
#[derive(Debug)]
pub struct Preview {
    pub updates: Vec<Update>,
    /// Without it, objects that an interpreter webhook reads cannot be planned.
    pub call_webhook: Option<CallWebhook>,
    /// The members' capacity records. Without them, the plan goes by the Clusters' totals.
    pub capacities: Vec<(String, Capacity)>,
    created: Vec<Value>,
    hub: Hub,
    options: Options,
    notes: Vec<String>,
}

impl Preview {
    /// Checks the files, and pairs their objects with the hub's.
    pub fn new(input: Input, mut hub: Hub, options: Options) -> Result<Self, Invalid> {
        let (objects, notes) = input.check(&options.namespace, Some(&hub))?;
        let mut written: BTreeMap<_, _> = objects.into_iter().map(|object| (Reference::of(&object), object)).collect();
        // The world holds each object in the version of its file, so that the edit itself needs no conversion.
        hub.objects.sort_by_cached_key(|stored| {
            written.get(&Reference::of(stored)).is_some_and(|file| file.api_version() != stored.api_version())
        });
        let pair = |stored: &Value| {
            let file = written.remove(&Reference::of(stored))?;
            Some(Update::new(file, stored.clone(), options.field_manager.as_deref()))
        };
        let updates = hub.objects.iter().filter_map(pair).collect();
        Ok(Self {
            updates,
            call_webhook: None,
            capacities: Vec::new(),
            created: written.into_values().collect(),
            hub,
            options,
            notes,
        })
    }

    /// The Helm releases whose manifests tell which fields and objects an upgrade removes.
    pub fn releases(&self) -> BTreeSet<Release> {
        self.updates.iter().filter_map(|update| Release::of(&update.stored)).collect()
    }

    /// Takes the hub's answer to a read of the release's [path](Release::path).
    pub fn recall(&mut self, release: &Release, secrets: &Value) {
        let Some(objects) = release.objects(secrets) else { return };
        for update in self.updates.iter_mut().filter(|update| update.applier == Applier::Helm(release.clone())) {
            let identity = Reference::of(&update.stored);
            let last = objects.iter().find(|(written, _)| release.names(written, &identity));
            update.applier = Applier::ClientSide(last.map(|(_, object)| object.clone()).unwrap_or_default());
        }
        let files: Vec<_> =
            self.updates.iter().map(|update| &update.written).chain(&self.created).map(Reference::of).collect();
        self.notes.extend(release.pruning(&objects, &files));
    }

    /// Plans the files laid over the hub.
    pub fn plan(self, now: Timestamp) -> Result<Plan, Unsettled> {
        let Self { updates, call_webhook, capacities, created, hub, options, mut notes } = self;
        let mut world = World::new(&PLANNING, options.settings, now);
        world.call_webhook = call_webhook;
        world.load_hub(hub.objects);
        world.load_capacities(&capacities);
        // Settle first, so that pending writes are not blamed on the files. Assume no copy healthy before the
        // files are applied, since they may supply what it lacks, or may cancel its move.
        let stored = outcomes(&world);
        world.finish()?;
        let before = with_works_of(&stored, outcomes(&world));
        world.start(&members::SERVICES);
        let ends = {
            let mut left_alone = world.clone();
            left_alone.finish()?;
            outcomes(&left_alone)
        };
        notes.extend(lag(&stored, &ends));
        notes.extend(doubts(&updates));

        let files = updates.iter().map(|update| &update.written).chain(&created);
        let named: BTreeSet<_> = files.filter_map(|object| Address::of(None, object)).map(|at| at.key).collect();
        let mut baseline =
            Baseline { outcomes: before, ends, edits: BTreeMap::new(), refusals: Vec::new(), deleted: BTreeMap::new() };
        world.start_journal();
        created.into_iter().for_each(|object| baseline.create(&mut world, object, "create"));
        notes.extend(updates.into_iter().filter_map(|update| baseline.update(&mut world, update)));
        world.finish()?;
        let deletions = world.journal().iter().filter(|written| {
            written.write.target.kind == kind::WORK && matches!(written.write.action, Action::Delete(_))
        });
        let deleted = deletions.filter_map(|written| Work::deserialize(written.before.as_ref()?).ok());
        baseline.deleted = deleted.map(|work| (work.metadata.uid.clone(), work)).collect();

        let (ends, mut after) = (&baseline.ends, outcomes(&world));
        for key in ends.keys() {
            after.entry(key.clone()).or_default();
        }
        after.retain(|key, now| named.contains(key) || ends.get(key).is_none_or(|end| !is_untouched(end, now)));
        Ok(Plan { world, outcomes: after, stored: Some(stored), baseline: Some(baseline), notes }.with_remarks())
    }
}

impl Baseline {
    fn create(&mut self, world: &mut World, mut object: Value, verb: &'static str) {
        overlay::drop_servers_fields(&mut object);
        defaults::encode_string_data(&mut object);
        defaults::fill_counts(&mut object);
        self.edits.insert(Target::of(&object), verb);
        world.load(None, object);
    }

    /// Carries an update out, and returns what was assumed about it.
    fn update(&mut self, world: &mut World, update: Update) -> Option<String> {
        let target = update.target();
        match &update.answer {
            Some(Answer::Immutable(why)) if !is_input(&update.written) => {
                world.remove(&target);
                self.create(world, update.written, "re-create");
                return Some(format!("The hub cannot update {target}, so the plan deletes and creates it: {why}"));
            }
            Some(Answer::Immutable(why) | Answer::Refused(why)) => {
                self.refusals.push((target.to_string(), format!("the hub refuses it: {why}")));
            }
            _ => {}
        }
        let patch = update.patch()?;
        world.edit(&target, |stored| {
            let mut object = stored.unwrap_or(&update.stored).clone();
            object.merge(&patch);
            object
        });
        self.edits.insert(target.clone(), "change");
        world.versions.differ_in(&target.identity(), &patch).then(|| {
            format!(
                "The edit of {target} changes fields that its other API versions spell differently. A policy, override \
                 or member that needs another version is planned without the hub's conversion of that edit."
            )
        })
    }
}

fn lag(stored: &Outcomes, settled: &Outcomes) -> Option<String> {
    let lagging =
        settled.iter().filter(|(key, now)| stored.get(key).is_none_or(|was| !was.works.keys().eq(now.works.keys())));
    let lagging: Vec<_> = lagging.map(|(key, _)| key_title(key)).collect();
    (!lagging.is_empty()).then(|| format!("The fleet has yet to place, move or remove {}.", some_of(&lagging)))
}

fn doubts(updates: &[Update]) -> impl Iterator<Item = String> + use<> {
    // A server's error names the object, so objects are grouped by cause and one error is shown for each group.
    let mut by_cause = BTreeMap::<_, (String, Vec<_>)>::new();
    for (why, update) in updates.iter().filter_map(|update| Some((update.doubt()?, update))) {
        let cause = why.split('(').next().unwrap_or_default().to_owned();
        by_cause.entry(cause).or_insert((why, Vec::new())).1.push(update.target().to_string());
    }
    by_cause.into_values().map(|(why, objects)| {
        format!("Fields that the files drop from {} do not show as removed, because {why}.", some_of(&objects))
    })
}

/// Adds the stored Works that are missing from the outcomes.
fn with_works_of(stored: &Outcomes, mut outcomes: Outcomes) -> Outcomes {
    for (key, outcome) in stored {
        let works = &mut outcomes.entry(key.clone()).or_default().works;
        for (cluster, work) in &outcome.works {
            works.entry(cluster.clone()).or_insert_with(|| Arc::clone(work));
        }
    }
    outcomes
}

/// Whether a key ends the same way with the files and without them.
fn is_untouched(without: &Outcome, with: &Outcome) -> bool {
    are_alike(without.template.as_ref(), with.template.as_ref())
        && are_alike(without.binding.as_ref(), with.binding.as_ref())
        && without.works.keys().eq(with.works.keys())
        && without.works.iter().all(|(cluster, work)| are_alike(Some(work), with.works.get(cluster)))
        && without.failures() == with.failures()
}

/// Whether two versions of an object differ only in their status, or are both absent.
pub(crate) fn are_alike(a: Option<&Arc<Entry>>, b: Option<&Arc<Entry>>) -> bool {
    let content = |entry: Option<&Arc<Entry>>| {
        let mut object = entry?.object()?;
        json::remove(&mut object, &["status"]);
        overlay::drop_servers_fields(&mut object);
        Some(object)
    };
    a.map(Arc::as_ptr) == b.map(Arc::as_ptr) || content(a) == content(b)
}
