//! The operations that a customization can script.

use fleetwake_schemas::customization::Scripts;

/// One thing that a script can do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operation {
    Replicas,
    Components,
    Revision,
    Retention,
    Reflection,
    Aggregation,
    Health,
    Dependencies,
}

impl Operation {
    pub(crate) const ALL: [Self; 8] = [
        Self::Replicas,
        Self::Components,
        Self::Revision,
        Self::Retention,
        Self::Reflection,
        Self::Aggregation,
        Self::Health,
        Self::Dependencies,
    ];

    /// The field of `spec.customizations` that holds the script.
    pub(crate) fn field(self) -> &'static str {
        self.names().0
    }

    /// The global function that the script defines.
    pub(crate) fn function(self) -> &'static str {
        self.names().1
    }

    /// The script, unless it is absent or empty.
    pub(crate) fn source(self, scripts: &Scripts) -> Option<&str> {
        let script = match self {
            Self::Replicas => &scripts.replica_resource,
            Self::Components => &scripts.component_resource,
            Self::Revision => &scripts.replica_revision,
            Self::Retention => &scripts.retention,
            Self::Reflection => &scripts.status_reflection,
            Self::Aggregation => &scripts.status_aggregation,
            Self::Health => &scripts.health_interpretation,
            Self::Dependencies => &scripts.dependency_interpretation,
        };
        script.as_ref().map(|script| script.lua_script.as_str()).filter(|source| !source.is_empty())
    }

    fn names(self) -> (&'static str, &'static str) {
        match self {
            Self::Replicas => ("replicaResource", "GetReplicas"),
            Self::Components => ("componentResource", "GetComponents"),
            Self::Revision => ("replicaRevision", "ReviseReplica"),
            Self::Retention => ("retention", "Retain"),
            Self::Reflection => ("statusReflection", "ReflectStatus"),
            Self::Aggregation => ("statusAggregation", "AggregateStatus"),
            Self::Health => ("healthInterpretation", "InterpretHealth"),
            Self::Dependencies => ("dependencyInterpretation", "GetDependencies"),
        }
    }
}
