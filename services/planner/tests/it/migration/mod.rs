//! Switching from and to Karmada, on objects that a real Karmada wrote.
//!
//! The recordings are `[place, object]` lines, listed from the hub and two members (kube-apiserver, no kubelets) under
//! Karmada's controller-manager, scheduler, webhook and aggregated API server, built from its master branch before
//! 1.19. `under-karmada.jsonl` is a fleet that only Karmada has run. `handed-back.jsonl` has objects that Fleetwake
//! created and Karmada then ran. Left out are the hub's `managedFields`, those of statuses, resource models, APIs that
//! are not used, and all credentials; the members' addresses are replaced.

mod handing_back;
mod taking_over;

use fleetwake_events::{Service, Settings, Target};
use fleetwake_json::Value;
use fleetwake_planner::{
    World,
    migration::{Report, Survey},
};
use fleetwake_schemas::json::Untyped;
use jiff::Timestamp;

const UNDER_KARMADA: &str = include_str!("under-karmada.jsonl");
const HANDED_BACK: &str = include_str!("handed-back.jsonl");
const MEMBERS: [&str; 2] = ["member1", "member2"];
const ALL: [Service; 5] = [
    fleetwake_detector::SERVICE,
    fleetwake_scheduler::SERVICE,
    fleetwake_renderer::SERVICE,
    fleetwake_executor::SERVICE,
    fleetwake_aggregator::SERVICE,
];

struct Recording(Survey);

impl Recording {
    fn of(lines: &str) -> Self {
        let mut survey = Survey::default();
        for (place, object) in lines.lines().map(|line| serde_json::from_str::<(String, Value)>(line).unwrap()) {
            match place.as_str() {
                "hub" => survey.hub.push(object),
                _ => survey.members.entry(place).or_insert(Ok(Vec::new())).as_mut().unwrap().push(object),
            }
        }
        Self(survey)
    }

    /// A minute after the last object was created.
    fn now(&self) -> Timestamp {
        let last = self.0.hub.iter().filter_map(|object| object.meta("creationTimestamp").parse::<Timestamp>().ok());
        last.max().unwrap() + jiff::SignedDuration::from_mins(1)
    }

    fn on_hub(&mut self, kind: &str, name: &str) -> &mut Value {
        self.0.hub.iter_mut().find(|object| object.kind() == kind && object.meta("name") == name).unwrap()
    }

    fn target(&mut self, kind: &str, name: &str) -> Target {
        Target::of(self.on_hub(kind, name))
    }

    fn take_over(&self) -> Report {
        self.0.take_over(&ALL, Settings::default(), self.now()).unwrap()
    }

    fn hand_back(&self) -> Report {
        self.0.hand_back(&ALL, Settings::default(), self.now()).unwrap()
    }

    /// The fleet after the take-over, with an empty journal.
    fn taken_over(&self) -> World {
        let mut world = World::new(&ALL, Settings::default(), self.now());
        self.0.hub.iter().for_each(|object| world.load(None, object.clone()));
        for (member, copies) in &self.0.members {
            copies.iter().flatten().for_each(|copy| world.load(Some(member), copy.clone()));
        }
        world.settle().unwrap();
        world.start_journal();
        world
    }

    /// The fleet after a take-over and these edits of hub objects, which may be new.
    fn after(&self, edits: impl IntoIterator<Item = Value>) -> Self {
        let mut world = self.taken_over();
        let mut targets: std::collections::BTreeSet<_> = self.0.hub.iter().map(Target::of).collect();
        for (member, copies) in &self.0.members {
            targets.extend(copies.iter().flatten().map(|copy| Target::of(copy).on(member)));
        }
        for edit in edits {
            targets.insert(Target::of(&edit));
            patch(&mut world, &Target::of(&edit), &edit);
        }
        targets.extend(world.journal().iter().map(|written| written.write.target.clone()));
        let line = |target: &Target| {
            Some(fleetwake_json::json!([target.cluster.as_deref().unwrap_or("hub"), world.get(target)?]).to_string())
        };
        Self::of(&targets.iter().filter_map(line).collect::<Vec<_>>().join("\n"))
    }
}

fn patch(world: &mut World, target: &Target, patch: &Value) {
    world.edit(target, |stored| {
        let mut object = stored.cloned().unwrap_or_default();
        object.merge(patch);
        object
    });
    world.settle().unwrap();
}

/// The findings that block, or those that do not, as "Code object".
fn findings(report: &Report, blocks: bool) -> Vec<String> {
    let findings = report.findings.iter().filter(|finding| finding.blocks == blocks);
    findings.map(|finding| format!("{} {}", finding.code, finding.object)).collect()
}
