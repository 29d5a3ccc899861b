//! JSON written in source code.

/// Builds a [`Value`](crate::Value). A key is any string expression, and a value anything that serializes.
#[macro_export]
macro_rules! json {
    (null) => { $crate::Value::Null };
    ([$($items:tt)*]) => { $crate::Value::Array($crate::json!(@items [] $($items)*)) };
    ({}) => { $crate::Value::Object($crate::Map::new()) };
    ({$($fields:tt)+}) => { $crate::Value::Object($crate::json!(@fields [] () $($fields)+)) };

    // One token may be `null` or a nested literal, neither of which is a Rust expression.
    (@items [$($done:expr,)*]) => { ::std::vec![$($done),*] };
    (@items [$($done:expr,)*] $item:tt $(, $($rest:tt)*)?) => {
        $crate::json!(@items [$($done,)* $crate::json!($item),] $($($rest)*)?)
    };
    (@items [$($done:expr,)*] $item:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@items [$($done,)* $crate::json!($item),] $($($rest)*)?)
    };

    // A colon may not follow an expression in a pattern, so the key's tokens are gathered in the parentheses.
    (@fields [$($done:expr,)*] ()) => { <$crate::Map as ::std::iter::FromIterator<_>>::from_iter([$($done),*]) };
    (@fields [$($done:expr,)*] ($($key:tt)+) : $value:tt $(, $($rest:tt)*)?) => {
        $crate::json!(@fields [$($done,)* ($crate::Text::from($($key)+), $crate::json!($value)),] () $($($rest)*)?)
    };
    (@fields [$($done:expr,)*] ($($key:tt)+) : $value:expr $(, $($rest:tt)*)?) => {
        $crate::json!(@fields [$($done,)* ($crate::Text::from($($key)+), $crate::json!($value)),] () $($($rest)*)?)
    };
    (@fields $done:tt ($($key:tt)*) $next:tt $($rest:tt)*) => { $crate::json!(@fields $done ($($key)* $next) $($rest)*) };

    ($value:expr) => { $crate::to_value(&$value).expect("a map's keys are text") };
}
