use fleetwake_events::{Decision, Interest, Precondition, Role, Service, Settings, Target, Write, service::Decide};
use fleetwake_json::{Value, json};
use fleetwake_planner::World;
use fleetwake_schemas::json::Untyped;
use jiff::Timestamp;

use crate::fixture::assert_has;

fn world(decide: Decide, objects: impl IntoIterator<Item = Value>) -> World {
    let service = Service {
        name: "probe",
        reads: &[(Role::Template, Interest::Everything)],
        reads_secrets: false,
        reads_summaries: false,
        reads_capacity: false,
        per_cluster: false,
        decide,
        input_reconcilers: &[],
        affected: |_, _| Vec::new(),
    };
    let mut world = World::new(&[service], Settings::default(), Timestamp::UNIX_EPOCH);
    objects.into_iter().for_each(|object| world.load(None, object));
    world.start_journal();
    world
}

fn thing(metadata: Value) -> Value {
    json!({"apiVersion": "example.com/v1", "kind": "Thing", "metadata": metadata, "spec": {"n": 0}})
}

#[test]
fn service_that_never_settles_is_reported() {
    let count_up: Decide = |view, _| {
        let before = view.template.clone().unwrap();
        let mut after = before.clone();
        after["spec"]["n"] = (before.generation()).into();
        Decision {
            writes: Write::update(&before, &after, Precondition::Version, "count up").into_iter().collect(),
            ..Decision::default()
        }
    };
    let mut world = world(count_up, [thing(json!({"name": "a"}))]);
    assert_has(&world.settle().unwrap_err().to_string(), "the probe never settles on Thing.example.com a");
    let first = &world.journal()[0];
    let generations = [&first.before, &first.after].map(|object| object.as_ref().unwrap().generation());
    assert_eq!((first.service, generations), ("probe", [1, 2]));
}

#[test]
fn deleted_owner_takes_its_dependents_along_unless_a_finalizer_holds_them() {
    let delete_owner: Decide = |view, _| {
        let owner = view.template.iter().filter(|object| object.meta("name") == "owner");
        Decision {
            writes: owner.map(|it| Write::delete(it, Precondition::Uid, "test")).collect(),
            ..Decision::default()
        }
    };
    let objects = [
        thing(json!({"name": "owner", "uid": "u"})),
        thing(json!({"name": "owned", "ownerReferences": [{"uid": "u"}]})),
        thing(json!({"name": "held", "ownerReferences": [{"uid": "u"}], "finalizers": ["f"]})),
        thing(json!({"name": "shared", "ownerReferences": [{"uid": "u"}, {"uid": "not loaded"}]})),
    ];
    let mut world = world(delete_owner, objects.clone());
    world.settle().unwrap();
    let terminating = objects.map(|object| world.get(&Target::of(&object)).map(|stored| stored.is_terminating()));
    assert_eq!(terminating, [None, None, Some(true), Some(false)]);
}

#[test]
fn service_that_does_not_read_secrets_sees_only_their_outline() {
    let secret = json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "a"}, "data": {"k": "hunter2"}});
    let key = Target::of(&secret).identity();
    let mut world =
        world(|view, _| Decision::because("Saw".into(), view.template.clone().unwrap().to_string()), [secret]);
    let seen = &world.explain(&key)[0].1.message;
    assert!(seen.contains("Secret") && !seen.contains("hunter2"), "{seen}");
}
