//! Kubernetes resource quantities, such as `500m` and `4Gi`.

use std::{cmp::Ordering, collections::BTreeMap, fmt, ops, str::FromStr};

use fleetwake_json::Value;
use schemars::JsonSchema;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

/// Amounts by resource name.
pub type Resources = BTreeMap<String, Quantity>;

const NANO: i128 = 1_000_000_000;
const DECIMAL_SUFFIXES: [&str; 10] = ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"];
const BINARY_SUFFIXES: [&str; 7] = ["", "Ki", "Mi", "Gi", "Ti", "Pi", "Ei"];

/// An exact amount. Equal amounts are equal however they were spelt; arithmetic saturates.
#[derive(Clone, Copy, Debug, Default, JsonSchema)]
#[schemars(with = "Value", description = "", extend("x-kubernetes-int-or-string" = true))]
pub struct Quantity {
    nanos: i128,
    /// Whether it prints with `Ki`, `Mi` and so on.
    binary: bool,
}

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a quantity such as 500m or 4Gi")]
pub struct NotAQuantity(String);

impl Quantity {
    /// A whole number of units.
    pub fn units(units: i64) -> Self {
        Self { nanos: i128::from(units) * NANO, binary: false }
    }

    /// The amount in billionths.
    pub fn nanos(self) -> i128 {
        self.nanos
    }

    /// The amount as a floating-point number of units.
    pub fn as_f64(self) -> f64 {
        self.nanos as f64 / NANO as f64
    }

    pub fn is_positive(self) -> bool {
        self.nanos > 0
    }

    /// Reads a JSON string or number.
    pub fn from_json(value: &Value) -> Result<Self, NotAQuantity> {
        value.as_str().map_or_else(|| value.to_string().parse(), str::parse)
    }

    fn parse(text: &str) -> Option<Self> {
        let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
        let (number, suffix) =
            unsigned.split_at(unsigned.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(unsigned.len()));
        let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
        let digits: i128 = format!("{whole}{fraction}").parse().ok()?;
        let binary_step = BINARY_SUFFIXES.iter().position(|known| *known == suffix).unwrap_or(0);
        let exponent = match DECIMAL_SUFFIXES.iter().position(|known| *known == suffix) {
            Some(step) => 3 * step as i64,
            None if binary_step > 0 => 9,
            None => 9 + i64::from(suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?),
        } - fraction.len() as i64;
        let scaled = digits.saturating_mul(1 << (10 * binary_step));
        let power = 10_i128.saturating_pow(exponent.unsigned_abs() as u32);
        let size =
            if exponent >= 0 { scaled.saturating_mul(power) } else { scaled / power + i128::from(scaled % power != 0) };
        Some(Self { nanos: if text.starts_with('-') { -size } else { size }, binary: binary_step > 0 })
    }
}

pub fn add_resources(total: &mut Resources, more: &Resources, times: i64) {
    for (name, amount) in more {
        let sum = total.entry(name.clone()).or_default();
        *sum = *sum + *amount * times;
    }
}

impl FromStr for Quantity {
    type Err = NotAQuantity;

    fn from_str(text: &str) -> Result<Self, NotAQuantity> {
        Self::parse(text).ok_or_else(|| NotAQuantity(text.to_owned()))
    }
}

impl fmt::Display for Quantity {
    /// The canonical form: no fraction, and the largest suffix that loses nothing.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.nanos == 0 {
            return f.write_str("0");
        }
        let (mut amount, base, suffixes): (i128, i128, &[&str]) =
            if self.binary && self.nanos % NANO == 0 && self.nanos.unsigned_abs() >= 1024 * NANO as u128 {
                (self.nanos / NANO, 1024, &BINARY_SUFFIXES)
            } else {
                (self.nanos, 1000, &DECIMAL_SUFFIXES)
            };
        let mut step = 0;
        while amount % base == 0 && step + 1 < suffixes.len() {
            amount /= base;
            step += 1;
        }
        write!(f, "{amount}{}", suffixes[step])
    }
}

impl ops::Add for Quantity {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        let binary = if self.nanos == 0 { other.binary } else { self.binary };
        Self { nanos: self.nanos.saturating_add(other.nanos), binary }
    }
}

impl ops::Sub for Quantity {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self { nanos: self.nanos.saturating_sub(other.nanos), ..self }
    }
}

impl ops::Mul<i64> for Quantity {
    type Output = Self;

    fn mul(self, times: i64) -> Self {
        Self { nanos: self.nanos.saturating_mul(times.into()), ..self }
    }
}

impl PartialEq for Quantity {
    fn eq(&self, other: &Self) -> bool {
        self.nanos == other.nanos
    }
}

impl Eq for Quantity {}

impl PartialOrd for Quantity {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Quantity {
    fn cmp(&self, other: &Self) -> Ordering {
        self.nanos.cmp(&other.nanos)
    }
}

impl Serialize for Quantity {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        to.collect_str(self)
    }
}

impl<'de> Deserialize<'de> for Quantity {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        Self::from_json(&Value::deserialize(from)?).map_err(D::Error::custom)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn quantities_print_as_kubernetes_prints_them() {
        for (written, canonical) in [
            ("0.5", "500m"),
            ("1000m", "1"),
            ("10000", "10k"),
            ("1.5Gi", "1536Mi"),
            ("40000Gi", "40000Gi"),
            ("1024Mi", "1Gi"),
            ("1e3", "1k"),
            ("1E", "1E"),
            ("12E-1", "1200m"),
            ("-.25", "-250m"),
            ("0Gi", "0"),
            ("0.5Ki", "512"),
            ("1e-12", "1n"),
        ] {
            assert_eq!(written.parse::<Quantity>().unwrap().to_string(), canonical, "{written}");
        }
    }

    #[test]
    fn other_text_is_refused() {
        for text in ["", "Gi", "1GB", "1.2.3", "1 ", "1e", "--1", "1e999999"] {
            assert!(text.parse::<Quantity>().is_err(), "{text}");
        }
    }
}
