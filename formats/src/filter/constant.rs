//! Works out the value of an expression that names no column, as text.

use chrono::{DateTime, Months, NaiveDate, NaiveDateTime, TimeDelta};
use sinter_common::{Error, Result, now_ms};
use sqlparser::ast::{
    BinaryOperator, DataType, ExactNumberInfo, Expr, Function, FunctionArg, FunctionArgExpr,
    FunctionArguments, Interval, UnaryOperator, Value,
};

use crate::value::date_time;

pub(super) fn literal(expression: &Expr) -> Result<String> {
    evaluate(expression)
        .ok_or_else(|| Error::usage(format!("`{expression}` is not a number or a quoted value")))
}

fn evaluate(expression: &Expr) -> Option<String> {
    let text = |value: &Value| match value {
        Value::Number(number, _) => Some(number.clone()),
        Value::Boolean(value) => Some(value.to_string()),
        value => value.clone().into_string(),
    };
    match expression {
        Expr::Value(value) => text(&value.value),
        Expr::TypedString(typed) => text(&typed.value.value),
        // Spark reads double quotes as a string.
        Expr::Identifier(name) if name.quote_style == Some('"') => Some(name.value.clone()),
        Expr::UnaryOp { op: UnaryOperator::Minus, expr } => Some(format!("-{}", evaluate(expr)?)),
        Expr::Cast { expr, data_type, .. } => cast(evaluate(expr)?, data_type),
        Expr::Nested(inner) => evaluate(inner),
        Expr::Function(function) => {
            let (name, arguments) = call(function)?;
            let arguments: Vec<_> = arguments.into_iter().map(evaluate).collect::<Option<_>>()?;
            apply(&name, &Vec::from_iter(arguments.iter().map(String::as_str)))
        }
        Expr::BinaryOp { left, op, right } => match (op, &**right) {
            (BinaryOperator::Plus, Expr::Interval(interval)) => shift(&evaluate(left)?, interval, 1),
            (BinaryOperator::Minus, Expr::Interval(interval)) => shift(&evaluate(left)?, interval, -1),
            _ => {
                let (left, right) = (evaluate(left)?, evaluate(right)?);
                match (left.parse::<NaiveDate>(), op) {
                    (Ok(_), BinaryOperator::Plus) => apply("date_add", &[&left, &right]),
                    (Ok(_), BinaryOperator::Minus) => apply("date_sub", &[&left, &right]),
                    _ => calculate(&left, op, &right),
                }
            }
        },
        _ => None,
    }
}

/// Returns a function's name in lower case, and its arguments.
pub(super) fn call(function: &Function) -> Option<(String, Vec<&Expr>)> {
    fn plain(argument: &FunctionArg) -> Option<&Expr> {
        if let FunctionArg::Unnamed(FunctionArgExpr::Expr(own)) = argument { Some(own) } else { None }
    }
    let arguments = match &function.args {
        FunctionArguments::None => Vec::new(),
        FunctionArguments::List(list) => list.args.iter().map(plain).collect::<Option<_>>()?,
        FunctionArguments::Subquery(_) => return None,
    };
    Some((function.name.to_string().to_ascii_lowercase(), arguments))
}

/// Evaluates one of Spark's functions of dates and times.
fn apply(name: &str, arguments: &[&str]) -> Option<String> {
    let now = DateTime::from_timestamp_millis(now_ms())?.naive_utc();
    let add_days = |date: &str, days: &str, sign: i64| {
        let days = TimeDelta::try_days(i64::from(days.parse::<i32>().ok()?) * sign)?;
        Some(date_time(date)?.date().checked_add_signed(days)?.to_string())
    };
    match (name, arguments) {
        ("now" | "current_timestamp", []) => Some(now.to_string()),
        ("current_date" | "curdate", []) => Some(now.date().to_string()),
        ("date" | "to_date", [time]) => Some(date_time(time)?.date().to_string()),
        ("timestamp" | "to_timestamp", [time]) => Some(date_time(time)?.to_string()),
        ("date_add", [date, days]) => add_days(date, days, 1),
        ("date_sub", [date, days]) => add_days(date, days, -1),
        ("date_trunc", [unit, time]) => {
            let units = [
                ("year", "%Y-01-01"),
                ("month", "%Y-%m-01"),
                ("day", "%Y-%m-%d"),
                ("hour", "%Y-%m-%d %H:00:00"),
            ];
            let (_, format) = units.iter().find(|(own, _)| own.eq_ignore_ascii_case(unit))?;
            Some(date_time(time)?.format(format).to_string())
        }
        _ => None,
    }
}

/// Adds, subtracts or multiplies two decimal numbers exactly.
fn calculate(left: &str, operator: &BinaryOperator, right: &str) -> Option<String> {
    let ((a, a_scale), (b, b_scale)) = (decimal(left)?, decimal(right)?);
    let scale = a_scale.max(b_scale);
    let aligned = |digits: i128, own: u32| digits.checked_mul(10_i128.checked_pow(scale - own)?);
    let (digits, scale) = match operator {
        BinaryOperator::Plus => (aligned(a, a_scale)?.checked_add(aligned(b, b_scale)?)?, scale),
        BinaryOperator::Minus => (aligned(a, a_scale)?.checked_sub(aligned(b, b_scale)?)?, scale),
        BinaryOperator::Multiply => (a.checked_mul(b)?, a_scale + b_scale),
        _ => return None,
    };
    Some(number(digits, scale))
}

/// Casts as Spark does, which cuts off the fraction for an integer, and rounds half up for a decimal.
fn cast(value: String, to: &DataType) -> Option<String> {
    let rescale = |new_scale: u32, rounds: bool| {
        let (digits, scale) = decimal(&value)?;
        let unit = 10_i128.checked_pow(scale.saturating_sub(new_scale))?;
        let half = if rounds { digits.signum() * (unit / 2) } else { 0 };
        Some(number(digits.checked_add(half)? / unit, scale.min(new_scale)))
    };
    match to {
        DataType::Date => Some(date_time(&value)?.date().to_string()),
        DataType::TinyInt(_)
        | DataType::SmallInt(_)
        | DataType::Int(_)
        | DataType::Integer(_)
        | DataType::BigInt(_) => rescale(0, false),
        DataType::Custom(name, _)
            if ["byte", "short", "long"].contains(&&name.to_string().to_lowercase()[..]) =>
        {
            rescale(0, false)
        }
        DataType::Decimal(digits) | DataType::Numeric(digits) | DataType::Dec(digits) => match digits {
            ExactNumberInfo::PrecisionAndScale(_, scale) => rescale((*scale).try_into().ok()?, true),
            _ => rescale(0, true),
        },
        _ => Some(value),
    }
}

/// Returns a number's digits, and how many of them follow the point.
fn decimal(text: &str) -> Option<(i128, u32)> {
    let (number, exponent) = text.trim().split_once(['e', 'E']).unwrap_or((text.trim(), "0"));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let scale = fraction.len() as i64 - i64::from(exponent.parse::<i16>().ok()?);
    let zeros = 10_i128.checked_pow((-scale).max(0).try_into().ok()?)?;
    Some((
        format!("{whole}{fraction}").parse::<i128>().ok()?.checked_mul(zeros)?,
        scale.max(0).try_into().ok()?,
    ))
}

fn number(mut digits: i128, mut scale: u32) -> String {
    while scale > 0 && digits % 10 == 0 {
        (digits, scale) = (digits / 10, scale - 1);
    }
    if scale == 0 { digits.to_string() } else { format!("{digits}e-{scale}") }
}

/// Moves a date or a time by an interval of one unit. A date stays a date if the result is at midnight.
fn shift(start: &str, interval: &Interval, sign: i64) -> Option<String> {
    let unit = interval.leading_field.as_ref().map(ToString::to_string).unwrap_or_default();
    let words = format!("{} {unit}", evaluate(&interval.value)?).to_ascii_lowercase();
    let [count, unit] = words.split_whitespace().collect::<Vec<_>>()[..] else { return None };
    let (time, count) = (date_time(start)?, i64::from(count.parse::<i32>().ok()?) * sign);
    let by_months = |months: i64| {
        let amount = Months::new(months.unsigned_abs().try_into().ok()?);
        if months < 0 { time.checked_sub_months(amount) } else { time.checked_add_months(amount) }
    };
    let by_seconds = |seconds: i64| time.checked_add_signed(TimeDelta::try_seconds(count * seconds)?);
    let moved = match unit.trim_end_matches('s') {
        "year" => by_months(12 * count),
        "month" => by_months(count),
        "week" => by_seconds(7 * 86_400),
        "day" => by_seconds(86_400),
        "hour" => by_seconds(3600),
        "minute" => by_seconds(60),
        "second" => by_seconds(1),
        _ => None,
    }?;
    let is_date = start.parse::<NaiveDate>().is_ok() && NaiveDateTime::from(moved.date()) == moved;
    Some(if is_date { moved.date().to_string() } else { moved.to_string() })
}

#[cfg(test)]
mod tests {
    use sqlparser::dialect::GenericDialect;
    use sqlparser::parser::Parser;

    use super::*;

    fn value(text: &str) -> Option<String> {
        evaluate(&Parser::new(&GenericDialect {}).try_with_sql(text).unwrap().parse_expr().unwrap())
    }

    #[test]
    fn constants_are_worked_out_exactly() {
        for (text, expected) in [
            ("0.06 - 0.01", "5e-2"),
            ("CAST(-3.7 AS int)", "-3"),
            ("CAST(' 1.75e1' AS long) + 1e2", "117"),
            ("CAST('1.255' AS decimal(9, 2))", "126e-2"),
            ("CAST(-2.5 AS decimal)", "-3"),
            ("date '2024-03-01' - 1", "2024-02-29"),
            ("date_add(to_date('2024-01-31 10:00'), 7)", "2024-02-07"),
            ("date_trunc('MONTH', timestamp('2024-01-31 10:00'))", "2024-01-01"),
            ("9007199254740993 + 2 * 1.5", "9007199254740996"),
            ("date '1998-12-01' - interval '90' day", "1998-09-02"),
            ("CAST('2024-01-31 10:00' AS date) + INTERVAL 1 MONTH", "2024-02-29"),
            ("date '2024-01-01' - interval '2 hours'", "2023-12-31 22:00:00"),
            ("timestamp '2024-01-01 00:00:00' + interval '1' year", "2025-01-01 00:00:00"),
        ] {
            assert_eq!(value(text).as_deref(), Some(expected), "{text}");
        }
        assert!(value("current_date - interval '1' day") < value("now()"));
        for text in
            ["1 / 2", "'a' + 1", "x + 1", "1 + interval '1' day", "current_date + interval '2147483647' year"]
        {
            assert_eq!(value(text), None, "{text}");
        }
    }
}
