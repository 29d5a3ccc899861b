//! What the simulation has found: a binding that is deleted or restored while its copies run on.

use std::collections::BTreeSet;

use fleetwake_events::{Context, Decision, Fleet, Service, Settings, Target, View, sync_status::SyncStatuses};
use fleetwake_interpreter::lifecycle::has_no_old_pods;
use fleetwake_json::{Value, json};
use fleetwake_planner::World;
use fleetwake_schemas::{
    Reference,
    json::{Untyped, remove, set},
    keys::annotation,
    work::ManifestStatus,
};
use jiff::Timestamp;

use crate::{fixture::*, hub::hub};

const SERVICES: [Service; 5] = [
    fleetwake_detector::SERVICE,
    fleetwake_scheduler::SERVICE,
    fleetwake_renderer::SERVICE,
    fleetwake_executor::SERVICE,
    fleetwake_aggregator::SERVICE,
];
const ON_ONE: &str = "{clusterAffinity: {clusterNames: [one]}}";
const JOB: &str = "{apiVersion: batch/v1, kind: Job, metadata: {name: import}, spec: {parallelism: 2, completions: 6}}";

fn running(services: &[Service], objects: &[Value]) -> World {
    let mut world = World::new(services, Settings::default(), Timestamp::UNIX_EPOCH);
    objects.iter().for_each(|object| world.load(None, object.clone()));
    world.start_journal();
    world.settle().unwrap();
    world
}

/// The first object whose kind and name, with a space between them, start like this.
fn find<'a>(objects: &'a [Value], title: &str) -> &'a Value {
    objects.iter().find(|it| format!("{} {}", it.kind(), it.meta("name")).starts_with(title)).expect(title)
}

fn patch(world: &mut World, object: &Value, patch: Value) {
    world.edit(&Target::of(object), |stored| {
        let mut object = stored.unwrap().clone();
        object.merge(&patch);
        object
    });
}

fn delete(world: &mut World, object: &Value) {
    patch(world, object, json!({"metadata": {"deletionTimestamp": "1970-01-01T00:00:00Z"}}));
}

fn settle_until(world: &mut World, second: i64) {
    world.settle().unwrap();
    world.advance(Timestamp::from_second(second).unwrap());
    world.settle().unwrap();
}

#[test]
fn dependency_of_a_held_copy_outlives_its_binding_and_goes_with_that_copy() {
    let web = WEB.replace("}]}}", "}], volumes: [{name: a, secret: {secretName: login}}]}}");
    let objects = hub(&[&web, SECRET, &(policy("apps/v1", "Deployment", ON_ONE) + "  propagateDeps: true")]).objects;
    let (web, secret) = (find(&objects, "Deployment"), find(&objects, "Secret"));
    for (is_replaced, is_still_used) in [(true, true), (false, true), (true, false), (false, false)] {
        let (mut world, copy) = (running(&SERVICES, &objects), Target::of(secret).on("one"));
        let suspension = json!({"spec": {"suspension": {"dispatching": true}}});
        patch(&mut world, find(&objects, "PropagationPolicy"), suspension);
        world.settle().unwrap();
        patch(&mut world, web, json!({"spec": {"template": {"spec": {"volumes": null}}}}));
        world.settle().unwrap();
        if is_replaced {
            let mut again = secret.clone();
            remove(&mut again, &["metadata", "uid"]);
            remove(&mut again, &["metadata", "resourceVersion"]);
            remove(&mut again, &["metadata", "creationTimestamp"]);
            settle_until(&mut world, 10);
            delete(&mut world, secret);
            world.load(None, again);
        } else {
            delete(&mut world, find(&objects, "ResourceBinding login"));
        }
        if is_still_used {
            settle_until(&mut world, 1000);
            assert!(world.get(&copy).is_some(), "replaced: {is_replaced}");
        }
        delete(&mut world, web);
        settle_until(&mut world, 2000);
        assert_eq!(world.get(&copy), None, "replaced: {is_replaced}, used: {is_still_used}");
    }
}

#[test]
fn job_whose_binding_is_deleted_before_it_has_all_its_works_loses_no_completions() {
    let divided = policy("batch/v1", "Job", "{replicaScheduling: {replicaSchedulingType: Divided}}");
    let mut objects = hub(&[JOB, &divided]).objects;
    let works: Vec<_> = objects.iter().filter(|it| it.kind() == "Work").map(Target::of).collect();
    objects.retain(|it| Target::of(it) != works[1]);
    let binding = objects.iter_mut().find(|it| it.kind() == "ResourceBinding").unwrap();
    set(binding, &["metadata", "deletionTimestamp"], "1970-01-01T00:00:00Z");
    // The part on the first cluster is done before there is a new binding, so nothing is left to divide anew.
    let first = objects.iter_mut().find(|it| it.kind() == "Work").unwrap();
    complete(first);
    let world = running(&[SERVICES[2], SERVICES[0], SERVICES[4], SERVICES[1]], &objects);
    let completions =
        |work: &Target| world.get(work)?["spec"]["workload"]["manifests"][0]["spec"]["completions"].as_i64();
    assert_eq!(works.iter().map(completions).collect::<Vec<_>>(), [Some(3); 2]);
}

#[test]
fn move_that_no_work_shows_yet_is_made_although_its_binding_is_deleted() {
    let divided = policy("apps/v1", "Deployment", "{replicaScheduling: {replicaSchedulingType: Divided}}");
    let mut objects = hub(&[WEB, &divided]).objects;
    let works: Vec<_> = objects.iter().filter(|it| it.kind() == "Work").map(Target::of).collect();
    // An outage of the second cluster has left all replicas on the first, under the same rules.
    objects.retain(|it| Target::of(it) != works[1]);
    let first = objects.iter_mut().find(|it| it.kind() == "Work").unwrap();
    set(first, &["metadata", "annotations", annotation::SHARE], "4");
    first["spec"]["workload"]["manifests"][0]["spec"]["replicas"] = 4.into();
    let binding = objects.iter_mut().find(|it| it.kind() == "ResourceBinding").unwrap();
    set(binding, &["metadata", "deletionTimestamp"], "1970-01-01T00:00:00Z");
    let world = running(&SERVICES[..3], &objects);
    let replicas = |work: &Target| world.get(work)?["spec"]["workload"]["manifests"][0]["spec"]["replicas"].as_i64();
    assert_eq!(works.iter().map(replicas).collect::<Vec<_>>(), [Some(4), Some(2)]);
}

#[test]
fn service_waits_for_the_pods_of_a_workload_that_is_between_bindings() {
    let service = "{apiVersion: v1, kind: Service, metadata: {name: web}}";
    let both = policy("apps/v1", "Deployment", ON_ONE)
        .replace("kind: Deployment}", "kind: Deployment, name: web}, {apiVersion: v1, kind: Service}");
    let mut objects = hub(&[WEB, service, &both]).objects;
    objects.retain(|it| it.meta("name") != "web-deployment");
    let mut world = running(&SERVICES[1..], &objects);
    let moved = json!({"spec": {"placement": {"clusterAffinity": {"clusterNames": ["two"]}}}});
    patch(&mut world, find(&objects, "PropagationPolicy"), moved.clone());
    patch(&mut world, find(&objects, "ResourceBinding"), moved);
    settle_until(&mut world, 30);
    let copies =
        |world: &World| ["one", "two"].map(|it| world.get(&Target::of(find(&objects, "Service")).on(it)).is_some());
    assert_eq!(copies(&world), [true, true]);
    delete(&mut world, find(&objects, "Deployment"));
    [700, 710].into_iter().for_each(|second| settle_until(&mut world, second));
    assert_eq!(copies(&world), [false, true]);
}

fn report(work: &mut Value, status: Value) {
    let applied = json!({"type": "Applied", "status": "True", "observedGeneration": work.generation()});
    let report = ManifestStatus { status: Some(status), ..ManifestStatus::default() };
    work["status"] = json!({"conditions": [applied], "manifestStatuses": [report]});
}

fn complete(work: &mut Value) {
    report(work, json!({"succeeded": 3, "conditions": [{"type": "Complete", "status": "True"}]}));
}

/// The first decision that needs no more reads from the `hub`.
fn decide(service: Service, seen: [&Value; 3], hub: &[Value]) -> Decision {
    let [template, binding, work] = seen.map(Value::clone);
    let mut view = View { key: Reference::of(&template), template: Some(template), ..View::default() };
    view.bindings.push(fleetwake_json::from_value(binding).unwrap());
    view.works.push(fleetwake_json::from_value(work).unwrap());
    let (mut fleet, sync_statuses, settings) = (Fleet::default(), &SyncStatuses::complete(), &Settings::default());
    hub.iter().for_each(|object| _ = fleet.set(&Reference::of(object), Some(object)));
    let context = Context { fleet: &fleet, sync_statuses, settings, now: Timestamp::UNIX_EPOCH, explain: false };
    loop {
        let decision = (service.decide)(&view, &context);
        if decision.reads.is_empty() {
            return decision;
        }
        for target in decision.reads {
            view.live.insert(target.clone(), hub.iter().find(|it| Target::of(it) == target).cloned());
        }
    }
}

#[test]
fn view_that_shows_half_a_restore_does_not_make_a_job_look_created_again() {
    let mut before = hub(&[JOB, &policy("batch/v1", "Job", ON_ONE)]).objects;
    before.iter_mut().filter(|it| it.kind() == "Work").for_each(complete);
    let world = running(&SERVICES[4..], &before);
    let before: Vec<_> = before.iter().filter_map(|it| world.get(&Target::of(it))).collect();
    assert!(find(&before, "ResourceBinding").annotation(annotation::FINISHED).is_some());
    let mut after = before.clone();
    for object in &mut after {
        object["metadata"]["uid"] = format!("{}-restored", object.meta("uid")).into();
    }
    for (template, binding) in [(&before, &after), (&after, &before)] {
        let seen = [find(template, "Job"), find(binding, "ResourceBinding"), find(&after, "Work")];
        for service in [fleetwake_renderer::SERVICE, fleetwake_aggregator::SERVICE] {
            let writes = decide(service, seen, &after).writes;
            let verbs: BTreeSet<_> = writes.iter().map(|write| write.action.verb()).collect();
            assert!(verbs.is_subset(&["status"].into()), "{writes:?}");
        }
    }
}

#[test]
fn older_view_of_a_restored_work_does_not_make_a_new_job_look_restored() {
    let mut objects = hub(&[JOB, &policy("batch/v1", "Job", ON_ONE)]).objects;
    objects.iter_mut().find(|it| it.kind() == "Job").unwrap()["metadata"]["uid"] = "created-again".into();
    let (mut binding, mut unadopted) = (find(&objects, "ResourceBinding").clone(), find(&objects, "Work").clone());
    set(&mut unadopted, &["metadata", "annotations", annotation::BINDING_UID], "before-the-restore");
    set(&mut unadopted, &["metadata", "resourceVersion"], "older");
    binding["spec"]["resource"]["uid"] = "created-again".into();
    let writes = |binding: &Value| decide(SERVICES[2], [find(&objects, "Job"), binding, &unadopted], &objects).writes;
    assert_eq!(writes(&binding), []);
    set(&mut binding, &["metadata", "deletionTimestamp"], "1970-01-01T00:00:00Z");
    assert_eq!(writes(&binding)[0].action.body().meta("resourceVersion"), "older");
}

#[test]
fn kept_stateful_set_has_stopped_although_it_never_got_the_edit_that_was_held() {
    let database = "{apiVersion: apps/v1, kind: StatefulSet, metadata: {name: db}, spec: {replicas: 0}}";
    let objects = hub(&[database, &policy("apps/v1", "StatefulSet", ON_ONE)]).objects;
    for (is_kept, replicas, has_stopped) in [(true, 0, true), (true, 1, false), (false, 0, false)] {
        let mut work = find(&objects, "Work").clone();
        set(&mut work, &["metadata", "annotations", annotation::KEPT], is_kept.to_string());
        let status = json!({"observedGeneration": 1, "resourceTemplateGeneration": 0, "replicas": replicas});
        report(&mut work, status);
        assert_eq!(has_no_old_pods(&fleetwake_json::from_value(work).unwrap()), has_stopped, "{is_kept} {replicas}");
    }
}
