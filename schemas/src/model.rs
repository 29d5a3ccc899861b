//! The conventions that all API types share.

use serde::{Deserialize, Deserializer};

/// Declares an API struct. Optional fields read `null` as empty and are left out when empty, as in Kubernetes.
macro_rules! api_struct {
    ($(
        $(#[$attr:meta])*
        $name:ident {
            $(required { $($(#[$rattr:meta])* $rfield:ident: $rtype:ty,)* })?
            $(optional { $($(#[$oattr:meta])* $ofield:ident: $otype:ty,)* })?
        }
    )*) => {$(
        #[derive(Clone, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        #[serde(rename_all = "camelCase")]
        $(#[$attr])*
        pub struct $name {
            $($($(#[$rattr])* pub $rfield: $rtype,)*)?
            $($(
                #[serde(default, skip_serializing_if = "crate::model::is_empty")]
                #[serde(deserialize_with = "crate::model::null_as_empty")]
                $(#[$oattr])*
                pub $ofield: $otype,
            )*)?
            /// Fields that this release does not model.
            #[serde(flatten)]
            #[schemars(skip)]
            pub unknown: fleetwake_json::Map,
        }
    )*};
}

/// Declares a closed set of API strings. The first one is the default.
macro_rules! api_enum {
    ($(
        $(#[$attr:meta])*
        $name:ident { $first:ident $(, $rest:ident)* }
    )*) => {$(
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(serde::Serialize, serde::Deserialize, schemars::JsonSchema)]
        $(#[$attr])*
        pub enum $name { #[default] $first $(, $rest)* }
    )*};
}

pub fn is_empty<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}

pub(crate) fn null_as_empty<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Ok(Option::deserialize(from)?.unwrap_or_default())
}
