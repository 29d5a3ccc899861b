use fleetwake_events::Affected;
use fleetwake_schemas::Kind;

use super::*;

/// Looks after one input until nothing is left to do. Returns it, unless it was deleted.
pub(super) fn reconcile(hub: &mut Hub, input: Value) -> Option<Value> {
    hub.put(&input);
    let mut run = hub.start(&Reference::of(&input), &input);
    let mut server = WithInput(hub, Some(input));
    run.finish(&mut server);
    server.1
}

struct WithInput<'a>(&'a mut Hub, Option<Value>);

impl Server for WithInput<'_> {
    fn read(&self, target: &Target) -> Option<Value> {
        self.0.read(target)
    }

    fn write(&mut self, write: &Write) -> Reply {
        let Self(hub, input) = self;
        if write.target == Target::of(&hub.binding) {
            let reply = hub.write(write);
            hub.settle();
            return reply;
        }
        let kept = input.take().filter(|_| !matches!(write.action, Action::Delete(_)));
        *input = kept.map(|input| merged(input, write.action.body().clone())).inspect(|input| drop(hub.put(input)));
        Reply::Written(input.clone())
    }
}

#[test]
fn taints_follow_conditions_and_policies() {
    let mut hub = Hub::new(&[], 1, json!({}));
    let when = |operator| json!([{"conditionType": "Ready", "operator": operator, "statusValues": ["True"]}]);
    hub.put(&json!({
        "apiVersion": "policy.karmada.io/v1alpha1", "kind": "ClusterTaintPolicy", "metadata": {"name": "p"},
        "spec": {"taints": [{"key": "down", "effect": "NoExecute"}], "addOnConditions": when("NotIn"), "removeOnConditions": when("In")},
    }));
    let mut member = merged(cluster("a", 1), tainted("NoExecute"));
    for (status, keys) in [
        ("False", vec!["repair", "down", "cluster.karmada.io/not-ready"]),
        ("Unknown", vec!["repair", "down", "cluster.karmada.io/unreachable"]),
        ("True", vec!["repair"]),
    ] {
        member = reconcile(&mut hub, merged(member, ready(status))).unwrap();
        let taints = &hub.fleet.clusters["a"].spec.taints;
        assert_eq!(taints.iter().map(|taint| &taint.key).collect::<Vec<_>>(), keys);
        assert_eq!(member["spec"]["taints"][0]["timeAdded"], "2030-01-01T00:00:00Z");
        hub.wait(5);
    }
}

#[test]
fn rebalance_in_the_second_of_the_last_scheduling_happens_exactly_once() {
    let mut hub = Hub::new(&[9], 4, weighted(&[("a", 1), ("b", 1)]));
    hub.settle();
    hub.put(&cluster("b", 9));
    assert_eq!(hub.placed(), "a4");
    let workload = |name| json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": name});
    let rebalancer = json!({
        "apiVersion": "apps.karmada.io/v1alpha1", "kind": "WorkloadRebalancer",
        "metadata": {"name": "r", "uid": "r1", "creationTimestamp": hub.now},
        "spec": {"workloads": [workload("web"), workload("absent")], "ttlSecondsAfterFinished": 30},
    });
    let finished = reconcile(&mut hub, rebalancer.clone()).unwrap();
    assert_eq!(hub.placed(), "a2 b2 -a");
    let outcomes = json!([
        {"workload": workload("absent"), "result": "Failed", "reason": "ReferencedBindingNotFound"},
        {"workload": workload("web"), "result": "Successful"},
    ]);
    assert_eq!(finished["status"]["observedWorkloads"], outcomes);

    let before = hub.binding.clone();
    reconcile(&mut hub, rebalancer);
    assert_eq!(hub.binding, before, "a crash before the status was written repeats nothing");
    hub.wait(30);
    assert_eq!(reconcile(&mut hub, finished), None);
}

#[test]
fn rebalancer_with_too_many_workloads_is_refused_until_it_is_cut_down() {
    let mut hub = Hub::new(&[9], 4, json!({}));
    hub.settle();
    let web = json!({"apiVersion": "apps/v1", "kind": "Deployment", "namespace": "shop", "name": "web"});
    let rebalancer = json!({
        "apiVersion": "apps.karmada.io/v1alpha1", "kind": "WorkloadRebalancer", "metadata": {"name": "r", "uid": "r1"},
        "spec": {"workloads": vec![&web; 2001]},
    });
    let refused = reconcile(&mut hub, rebalancer).unwrap();
    assert_eq!(
        refused["status"]["observedWorkloads"],
        json!([{"workload": web, "result": "Failed", "reason": "TooManyWorkloads"}])
    );
    assert_eq!(hub.typed().spec.reschedule_triggered_at, None);
    let finished = reconcile(&mut hub, merged(refused, json!({"spec": {"workloads": vec![&web; 2000]}}))).unwrap();
    assert_eq!(finished["status"]["observedWorkloads"], json!([{"workload": web, "result": "Successful"}]));
}

#[test]
fn cluster_change_enqueues_only_whom_it_concerns() {
    let widgets = json!([{"groupVersion": "x.test/v1", "resources": [{"name": "widgets", "kind": "Widget"}]}]);
    let widget = Affected::Kind { kind: Kind::new("x.test/v1", "Widget"), namespace: String::new() };
    for (patch, expected) in [
        (json!({"metadata": {"resourceVersion": "9"}, "status": {"nodeSummary": {"readyNum": 2}}}), vec![]),
        (json!({"status": {"resourceSummary": {"allocated": {"cpu": 1}}}}), vec![Affected::Waiting]),
        (json!({"status": {"apiEnablements": widgets}}), vec![widget]),
        (json!({"metadata": {"labels": {"tier": "gold"}}}), vec![Affected::ALL]),
        (ready("False"), vec![Affected::ALL, Affected::Inputs]),
    ] {
        let mut hub = Hub::new(&[9], 1, json!({}));
        assert_eq!((SERVICE.affected)(&hub.edit_cluster("a", patch), &hub.fleet), expected);
    }
}
