//! The values that one parameter takes.

use std::borrow::Cow;
use std::collections::HashSet;
use std::str::FromStr;

use cfleet_types::Invalid;
use rust_decimal::Decimal;
use serde::{Deserialize, Serialize};
use utoipa::openapi::{ArrayBuilder, OneOfBuilder, RefOr, Schema};

const MAX_LIST_LEN: usize = 10_000;
const RANGE: &str = "a range such as 5..50, 5..50:5 or 0.1..0.5:0.05";

/// The values that a sweep tries for one parameter. There is at least one, and none is repeated.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "Written", into = "Written")]
pub enum Values {
    /// Evenly spaced numbers, which are worked out when they are needed.
    Range {
        /// The lowest value.
        first: Decimal,
        /// The highest value, which is a whole number of steps from `first`.
        last: Decimal,
        /// The distance between two values, which is above zero.
        step: Decimal,
    },
    /// Values of any type, in the order in which they were given.
    List(Vec<String>),
}

/// The two forms that values have in JSON.
#[derive(Serialize, Deserialize)]
#[serde(untagged, expecting = "a range such as \"5..50:5\", or a list of values")]
enum Written {
    Text(String),
    List(Vec<Item>),
}

/// One value of a list in JSON.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum Item {
    Text(String),
    Number(Decimal),
    Flag(bool),
}

impl Values {
    /// Returns how many values there are, or `u64::MAX` if there are too many to count.
    pub fn count(&self) -> u64 {
        match self {
            Self::Range { first, last, step } => {
                u64::try_from((last - first) / step).map_or(u64::MAX, |steps| steps.saturating_add(1))
            }
            Self::List(values) => values.len() as u64,
        }
    }

    /// Returns the value at an index, which must be below [`Self::count`]. The values of a range all have as many
    /// decimals as its start or its step.
    pub fn get(&self, index: u64) -> String {
        match self {
            Self::Range { first, step, .. } => {
                let mut value = first + step * Decimal::from(index);
                value.rescale(first.scale().max(step.scale()));
                value.to_string()
            }
            Self::List(values) => values[index as usize].clone(),
        }
    }

    /// Returns how these values lie in a grid. A list is ordered only if it has numbers that rise or fall.
    pub(crate) fn dimension(&self) -> crate::Dimension {
        let is_ordered = match self {
            Self::Range { .. } => true,
            Self::List(values) => {
                let numbers: Result<Vec<Decimal>, _> = values.iter().map(|value| value.parse()).collect();
                numbers.is_ok_and(|numbers| numbers.is_sorted() || numbers.iter().rev().is_sorted())
            }
        };
        crate::Dimension { count: self.count(), is_ordered }
    }

    /// Returns values that stand for all: if these fit a parameter's type and limits, so do the others.
    pub fn representative(&self) -> Vec<String> {
        match self {
            // The ends show the limits, and the second value shows whether the step has decimals.
            Self::Range { .. } => {
                let last = self.count() - 1;
                vec![self.get(0), self.get(last.min(1)), self.get(last)]
            }
            Self::List(values) => values.clone(),
        }
    }

    pub(crate) fn list(values: Vec<String>) -> Result<Self, Invalid> {
        if !(1..=MAX_LIST_LEN).contains(&values.len()) {
            return Err(Invalid(format!("a list has 1 to {MAX_LIST_LEN} values")));
        }
        let mut seen = HashSet::new();
        match values.iter().find(|value| !seen.insert(*value)) {
            Some(repeat) => Err(Invalid(format!("{repeat:?} is listed twice"))),
            None => Ok(Self::List(values)),
        }
    }

    /// Reads a range from what stands before and after its `..`. Errors quote `text`, which is the whole of it.
    pub(crate) fn range(text: &str, first: &str, rest: &str) -> Result<Self, Invalid> {
        let (end, step) = rest.split_once(':').unwrap_or((rest, "1"));
        // Within these bounds no sum or quotient is rounded.
        let is_exact = |number: &Decimal| number.abs() < Decimal::from(10u64.pow(15)) && number.scale() <= 12;
        let number = |part: &str| {
            // In `1...5`, it is unclear which number the third dot belongs to.
            if part.starts_with('.') {
                return Err(Invalid::value(text, RANGE));
            }
            let number = Decimal::from_str_exact(part.trim()).ok();
            number.filter(is_exact).ok_or_else(|| Invalid::value(text, RANGE))
        };
        let first = number(first)?;
        let end = number(end)?;
        let step = number(step)?;
        if step <= Decimal::ZERO || end < first {
            return Err(Invalid::value(text, "a range that rises, with a step above zero"));
        }
        if end > first && end - first < step {
            return Err(Invalid(format!(
                "{text:?} has no second value in steps of {step}; give a smaller step after a colon"
            )));
        }
        Ok(Self::Range { first, last: end - (end - first) % step, step })
    }
}

/// Reads a range such as `5..50:5`, a list such as `a,b,c`, or a single value.
impl FromStr for Values {
    type Err = Invalid;
    fn from_str(text: &str) -> Result<Self, Invalid> {
        let is_numeric = |start: &str| {
            start.contains(|c: char| c.is_ascii_digit()) && !start.contains(char::is_alphabetic)
        };
        match text.split_once("..") {
            Some((first, rest)) if is_numeric(first) => Self::range(text, first, rest),
            _ if !text.contains(',') => Self::list(vec![text.to_owned()]),
            _ if text.split(',').any(|value| value.trim().is_empty()) => {
                Err(Invalid(format!("{text:?} lists an empty value")))
            }
            _ => Self::list(text.split(',').map(|value| value.trim().to_owned()).collect()),
        }
    }
}

impl TryFrom<Written> for Values {
    type Error = Invalid;
    fn try_from(written: Written) -> Result<Self, Invalid> {
        match written {
            Written::Text(text) => text.parse(),
            Written::List(items) => Self::list(Vec::from_iter(items.into_iter().map(|item| match item {
                Item::Text(text) => text,
                Item::Number(number) => number.to_string(),
                Item::Flag(flag) => flag.to_string(),
            }))),
        }
    }
}

impl From<Values> for Written {
    fn from(values: Values) -> Self {
        match values {
            Values::Range { first, last, step } => Self::Text(format!("{first}..{last}:{step}")),
            Values::List(values) => Self::List(values.into_iter().map(Item::Text).collect()),
        }
    }
}

impl utoipa::PartialSchema for Values {
    fn schema() -> RefOr<Schema> {
        let list = ArrayBuilder::new().items(String::schema());
        OneOfBuilder::new()
            .item(String::schema())
            .item(list)
            .description(Some(
                "The values of one parameter: a range such as `5..50:5`, a text such as `a,b`, or a list.",
            ))
            .into()
    }
}

impl utoipa::ToSchema for Values {
    fn name() -> Cow<'static, str> {
        "Values".into()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn all(text: &str) -> String {
        let values: Values = text.parse().unwrap();
        assert_eq!(Values::try_from(Written::from(values.clone())).unwrap(), values);
        (0..values.count()).map(|index| values.get(index)).collect::<Vec<_>>().join(" ")
    }

    #[test]
    fn steps_are_exact_and_the_end_is_included_if_they_reach_it() {
        assert_eq!(all("0.1..0.5:0.1"), "0.1 0.2 0.3 0.4 0.5");
        assert_eq!(all("1..1.6:0.25"), "1.00 1.25 1.50");
        assert_eq!(all("-1 .. 1"), "-1 0 1");
        assert_eq!(all("-0.5..0.5:0.5"), "-0.5 0.0 0.5");
        assert_eq!(all("a, b,12.0"), "a b 12.0");
        assert_eq!(all("../data"), "../data");
    }

    #[test]
    fn what_could_be_misread_is_refused() {
        for bad in
            ["5..1", "1..5:0", "1..", "1...5", "0,1..0,5:0,1", "0.1..0.5", "1..5,7", "a,,b", "a,a", "1..1e99"]
        {
            assert!(bad.parse::<Values>().is_err(), "{bad}");
        }
        assert_eq!("0..999999999999999:0.000000000001".parse::<Values>().unwrap().count(), u64::MAX);
    }
}
