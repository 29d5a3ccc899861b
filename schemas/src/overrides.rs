//! OverridePolicy and ClusterOverridePolicy.

use fleetwake_json::Value;

use crate::{Object, condition::Verdict, meta::Strings, placement::ClusterAffinity, selector::ResourceSelector};

/// An OverridePolicy or, without a namespace, a ClusterOverridePolicy.
pub type OverridePolicy = Object<OverrideSpec, Verdict>;

api_enum! {
    /// What an overrider does.
    #[serde(rename_all = "lowercase")]
    Operator { Add, Remove, Replace }

    /// What an overrider does to a list of words.
    #[serde(rename_all = "lowercase")]
    ListOperator { Add, Remove }

    /// A part of an image name.
    ImageComponent { Registry, Repository, Tag }
}

api_struct! {
    /// How copies differ from their template, by cluster.
    OverrideSpec {
        optional {
            /// Without selectors the policy matches every template.
            resource_selectors: Vec<ResourceSelector>,
            override_rules: Vec<OverrideRule>,
            /// Deprecated by Karmada. Use `overrideRules`.
            target_cluster: Option<ClusterAffinity>,
            /// Deprecated by Karmada. Use `overrideRules`.
            overriders: Overriders,
        }
    }

    /// Changes for the clusters that `targetCluster` chooses, or for all.
    OverrideRule {
        required {
            overriders: Overriders,
        }
        optional {
            target_cluster: Option<ClusterAffinity>,
        }
    }

    /// Changes, applied in this order: image, command, args, labels, annotations, field, plaintext.
    Overriders {
        optional {
            image_overrider: Vec<ImageOverrider>,
            command_overrider: Vec<WordsOverrider>,
            args_overrider: Vec<WordsOverrider>,
            labels_overrider: Vec<MapOverrider>,
            annotations_overrider: Vec<MapOverrider>,
            field_overrider: Vec<FieldOverrider>,
            plaintext: Vec<PlaintextOverrider>,
        }
    }

    /// Changes one part of image names.
    ImageOverrider {
        required {
            component: ImageComponent,
            operator: Operator,
        }
        optional {
            predicate: Option<ImagePredicate>,
            value: String,
        }
    }

    /// The JSON pointer to the one image to change.
    ImagePredicate {
        required {
            path: String,
        }
    }

    /// Changes a container's command or arguments.
    WordsOverrider {
        required {
            container_name: String,
            operator: ListOperator,
        }
        optional {
            value: Vec<String>,
        }
    }

    /// Changes labels or annotations.
    MapOverrider {
        required {
            operator: Operator,
            value: Strings,
        }
    }

    /// Changes a JSON or YAML document that is stored in a string.
    FieldOverrider {
        required {
            field_path: String,
        }
        optional {
            json: Vec<FieldOperation>,
            yaml: Vec<FieldOperation>,
        }
    }

    /// One change inside an embedded document.
    FieldOperation {
        required {
            sub_path: String,
            operator: Operator,
        }
        optional {
            value: Option<Value>,
        }
    }

    /// One JSON patch operation.
    PlaintextOverrider {
        required {
            path: String,
            operator: Operator,
        }
        optional {
            value: Option<Value>,
        }
    }
}
