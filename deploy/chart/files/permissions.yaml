# What each service may do on the hub. `templates` gives its verbs on the kinds in rbac.templates, by subresource.
# Only the watcher follows a kind. The others get single objects: before a delete, after a conflict, and when the log
# has left a body out.

everyone:
  - nonResourceURLs: [/api, /api/*, /apis, /apis/*, /readyz]
    verbs: [get]
  # Its UID tells whether the log is this hub's.
  - {apiGroups: [""], resources: [namespaces], resourceNames: [kube-system], verbs: [get]}
  # With /readyz, they confirm that a kind which discovery lacks is really gone.
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions], verbs: [get]}

# Each service reads Karmada's leader Leases, so that the two never do the same work.
fence:
  - apiGroups: [coordination.k8s.io]
    resources: [leases]
    resourceNames: [karmada-controller-manager, karmada-scheduler]
    verbs: [get]

# Besides Fleetwake's CRDs, `init` installs the policy that refuses to delete a protected object.
init:
  - apiGroups: [admissionregistration.k8s.io]
    resources: [validatingadmissionpolicies, validatingadmissionpolicybindings]
    resourceNames: [deletion-protection.fleetwake.io]
    verbs: [get, create, patch]

# With --api-address, `init` also installs the api's certificate and the role for its users.
initApi:
  - {apiGroups: [""], resources: [namespaces], resourceNames: [karmada-system], verbs: [get, create, patch]}
  - {apiGroups: [""], resources: [secrets, services], resourceNames: [fleetwake-api], verbs: [get, create, patch]}
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [fleetwake-view]
    verbs: [create, patch]
  # Kubernetes lets it grant only what it has.
  - {apiGroups: [view.fleetwake.io], resources: ["*"], verbs: [get, list, watch]}

# The watcher follows these, and the others may get them.
followed:
  - apiGroups: [policy.karmada.io]
    resources:
      [propagationpolicies, clusterpropagationpolicies, overridepolicies, clusteroverridepolicies, clustertaintpolicies]
  - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings]}
  - {apiGroups: [cluster.karmada.io], resources: [clusters]}
  - apiGroups: [config.karmada.io]
    resources: [resourceinterpretercustomizations, resourceinterpreterwebhookconfigurations]
  - {apiGroups: [apiextensions.k8s.io], resources: [customresourcedefinitions]}
  - {apiGroups: [apps.karmada.io], resources: [workloadrebalancers]}
  - {apiGroups: [fleetwake.io], resources: [stagedrollouts]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses]}

services:
  watcher:
    templates: {"": [get, list, watch]}
    rules:
      - {apiGroups: [""], resources: [namespaces], verbs: [get, list, watch]}
      - {apiGroups: [work.karmada.io], resources: [works], verbs: [get, list, watch]}
      - {apiGroups: [cluster.karmada.io], resources: [clusters/status], verbs: [patch]}
      # It withdraws the api's registration while the hub cannot reach a replica.
      - apiGroups: [apiregistration.k8s.io]
        resources: [apiservices]
        resourceNames: [v1alpha1.view.fleetwake.io]
        verbs: [get, delete]
    credentials:
      # It watches them to end the NATS connections of revoked agents.
      - {apiGroups: [""], resources: [secrets], verbs: [get, list, watch]}
      # The agents of pull-mode clusters renew these.
      - {apiGroups: [coordination.k8s.io], resources: [leases], verbs: [get]}
  detector:
    # Some API servers demand `finalizers` for an owner reference that blocks deletion.
    templates: {"": [get, patch], /finalizers: [update]}
    # With hub.allKinds. Kubernetes asks for these even where a role or binding only gets a label.
    allKinds:
      - {apiGroups: [rbac.authorization.k8s.io], resources: [roles, clusterroles], verbs: [escalate, bind]}
    rules:
      - {apiGroups: [""], resources: [namespaces], verbs: [get]}
      - apiGroups: [policy.karmada.io]
        resources:
          - propagationpolicies
          - propagationpolicies/status
          - clusterpropagationpolicies
          - clusterpropagationpolicies/status
        verbs: [patch]
      - {apiGroups: [config.karmada.io], resources: [resourceinterpretercustomizations/status], verbs: [patch]}
      - apiGroups: [work.karmada.io]
        resources: [resourcebindings, clusterresourcebindings]
        verbs: [create, patch, delete]
      - &binding-status
        apiGroups: [work.karmada.io]
        resources: [resourcebindings/status, clusterresourcebindings/status]
        verbs: [patch]
      - &get-works {apiGroups: [work.karmada.io], resources: [works], verbs: [get]}
      - &events {apiGroups: [""], resources: [events], verbs: [create]}
  scheduler:
    rules:
      - &bindings {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: [patch]}
      - *binding-status
      # A Service leaves a cluster only once the Works of its workloads have.
      - *get-works
      - &clusters {apiGroups: [cluster.karmada.io], resources: [clusters], verbs: [patch]}
      - {apiGroups: [apps.karmada.io], resources: [workloadrebalancers], verbs: [delete]}
      - {apiGroups: [apps.karmada.io], resources: [workloadrebalancers/status], verbs: [patch]}
      - *events
  renderer:
    templates: {"": [get]}
    rules:
      # It lists the Works of a pull-mode cluster that leaves, to have the agent keep their copies.
      - {apiGroups: [work.karmada.io], resources: [works], verbs: [get, list, create, patch, delete]}
      # It deletes the binding of a dependency that nothing needs any more.
      - {apiGroups: [work.karmada.io], resources: [resourcebindings, clusterresourcebindings], verbs: [patch, delete]}
      - *binding-status
      - *clusters
      # Execution namespaces. RBAC cannot name them by their prefix.
      - {apiGroups: [""], resources: [namespaces], verbs: [get, create, delete]}
      - apiGroups: [policy.karmada.io]
        resources: [overridepolicies/status, clusteroverridepolicies/status]
        verbs: [patch]
      - {apiGroups: [fleetwake.io], resources: [stagedrollouts/status], verbs: [patch]}
      # Revisions hold Secrets, so no other service may read them.
      - {apiGroups: [fleetwake.io], resources: [rolloutrevisions], verbs: [get, list, create, delete]}
      - *events
  executor:
    templates: {"": [get]}
    rules:
      - {apiGroups: [""], resources: [namespaces], verbs: [get]}
      # It creates and deletes only stand-ins for deleted Works.
      - {apiGroups: [work.karmada.io], resources: [works], verbs: [get, create, patch, delete]}
      # Replicas of 0.1.0 patch it during a rolling update.
      - {apiGroups: [work.karmada.io], resources: [works/status], verbs: [update, patch]}
      - *events
    credentials:
      - {apiGroups: [""], resources: [secrets], verbs: [get]}
  aggregator:
    templates: {"": [get], /status: [patch]}
    rules:
      # It notes on a Job's binding where the Job has finished.
      - *bindings
      - *binding-status
      - *get-works
      - *events
  api:
    # `explain` reads what the services would.
    templates: {"": [get]}
    rules:
      - {apiGroups: [""], resources: [namespaces], verbs: [get]}
      - {apiGroups: [fleetwake.io], resources: [rolloutrevisions], verbs: [get]}
      # It lists a cluster's Works to find the copies that have none.
      - {apiGroups: [work.karmada.io], resources: [works], verbs: [get, list]}
      - {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
      - {apiGroups: [""], resources: [configmaps], resourceNames: [extension-apiserver-authentication], verbs: [get]}
      - {apiGroups: [""], resources: [secrets], resourceNames: [fleetwake-api], verbs: [get]}
      - apiGroups: [apiregistration.k8s.io]
        resources: [apiservices]
        resourceNames: [v1alpha1.view.fleetwake.io]
        verbs: [get, create, patch, delete]
      # Its own role becomes the owner of the APIService.
      - {apiGroups: [rbac.authorization.k8s.io], resources: [clusterroles], verbs: [get]}
    credentials:
      - {apiGroups: [""], resources: [secrets], verbs: [get]}
