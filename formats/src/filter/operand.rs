//! The side of a comparison that names a column. A function of the column becomes a condition on the column itself.

use chrono::{NaiveDate, NaiveTime};
use sinter_common::{Error, Result};
use sqlparser::ast::{DataType, Expr};

use super::constant::call;
use super::{Comparison, Condition, Operator, Test};
use crate::value::date_time;

pub(super) struct Operand {
    column: String,
    function: Function,
}

#[derive(Clone, Copy, Eq, PartialEq)]
enum Function {
    /// The column itself, or a cast to a timestamp, which keeps its order.
    Identity,
    Date,
    Year,
    /// A cast to text. Numbers and their texts sort differently, so only equality carries over.
    Cast,
}

impl Operand {
    pub(super) fn of(expression: &Expr) -> Result<Self> {
        let refusal = || {
            Error::usage(format!("`{expression}` is not a column, its date(), its year() or a cast of it"))
        };
        let plain = |column| Ok(Self { column, function: Function::Identity });
        let (inner, function) = match expression {
            Expr::Identifier(name) => return plain(name.value.clone()),
            Expr::CompoundIdentifier(names) => {
                return plain(Vec::from_iter(names.iter().map(|name| &name.value[..])).join("."));
            }
            Expr::Nested(inner) => return Self::of(inner),
            Expr::Cast { expr, data_type: DataType::Date, .. } => (&**expr, Function::Date),
            Expr::Cast { expr, data_type: DataType::Timestamp(..), .. } => (&**expr, Function::Identity),
            Expr::Cast {
                expr,
                data_type: DataType::String(_) | DataType::Varchar(_) | DataType::Text,
                ..
            } => (&**expr, Function::Cast),
            Expr::Cast { expr, .. } => {
                return Err(Error::usage(format!(
                    "that cast can change the values of `{expr}`, so compare it without one"
                )));
            }
            Expr::Function(function) => {
                match call(function).as_ref().map(|(name, arguments)| (&name[..], &arguments[..])) {
                    Some(("date" | "to_date", [inner])) => (*inner, Function::Date),
                    Some(("timestamp" | "to_timestamp", [inner])) => (*inner, Function::Identity),
                    Some(("year", [inner])) => (*inner, Function::Year),
                    _ => return Err(refusal()),
                }
            }
            _ => return Err(refusal()),
        };
        let inner =
            Self::of(inner).ok().filter(|inner| inner.function == Function::Identity).ok_or_else(refusal)?;
        Ok(Self { function, ..inner })
    }

    pub(super) fn test(&self, test: Test<String>) -> Condition<Comparison> {
        Condition::Leaf(Comparison { column: self.column.clone(), test })
    }

    pub(super) fn compare(&self, operator: Operator, value: String) -> Result<Condition<Comparison>> {
        let period = match (self.function, operator) {
            (Function::Identity, _) | (Function::Cast, Operator::Eq | Operator::Ne) => {
                return Ok(self.test(Test::Compare(operator, value)));
            }
            (Function::Cast, _) => {
                return Err(Error::usage(format!(
                    "a cast can change the order of `{}`, so compare it without one",
                    self.column
                )));
            }
            (Function::Date, _) => date_time(&value).and_then(|time| {
                // A date counts as its midnight, so no date equals a later time of the day.
                let next = time.date().succ_opt()?;
                Some((if time.time() == NaiveTime::MIN { time.date() } else { next }, next))
            }),
            (Function::Year, _) => {
                let start_of = |year| NaiveDate::from_ymd_opt(year, 1, 1);
                value
                    .parse::<i16>()
                    .ok()
                    .and_then(|year| start_of(year.into()).zip(start_of(i32::from(year) + 1)))
            }
        };
        let what = if self.function == Function::Year { "year" } else { "date" };
        let (start, end) = period.ok_or_else(|| Error::usage(format!("`{value}` is not a {what}")))?;
        let from = |date: NaiveDate| self.test(Test::Compare(Operator::Ge, date.to_string()));
        let before = |date: NaiveDate| self.test(Test::Compare(Operator::Lt, date.to_string()));
        Ok(match operator {
            Operator::Eq => Condition::All(vec![from(start), before(end)]),
            Operator::Ne => Condition::Any(vec![before(start), from(end)]),
            Operator::Lt => before(start),
            Operator::Le => before(end),
            Operator::Gt => from(end),
            Operator::Ge => from(start),
        })
    }
}
