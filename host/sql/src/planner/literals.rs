//! Reads the constants of a query: numbers, text and intervals.

use sqlparser::ast::{self, Spanned};

use crate::expression::Expr;
use crate::mistake::{Mistake, Planned};
use crate::value::{Decimal, Type, Value};

const SECOND: i64 = 1000;
const MINUTE: i64 = 60 * SECOND;
const HOUR: i64 = 60 * MINUTE;
const DAY: i64 = 24 * HOUR;
/// The units that an interval such as `'1 02:30' DAY TO MINUTE` can span.
const COMPOUND_UNITS: [&[&str]; 2] = [&["DAY", "HOUR", "MINUTE", "SECOND"], &["YEAR", "MONTH"]];

pub fn value(literal: &ast::ValueWithSpan) -> Planned<Expr> {
    Ok(match &literal.value {
        ast::Value::Null => Expr::literal(Value::Null, Type::Null),
        ast::Value::Boolean(truth) => Expr::literal(Value::Bool(*truth), Type::Boolean),
        ast::Value::SingleQuotedString(string) => text(string),
        ast::Value::Number(digits, false) => {
            let too_long = || Mistake::at(literal.span, format!("{digits} has too many digits; the limit is 38"));
            match digits.parse() {
                Ok(whole) => Expr::whole(whole),
                Err(_) if digits.contains(['e', 'E']) => {
                    let number = digits.parse().ok().and_then(|number| Value::double(number).ok());
                    Expr::literal(number.ok_or_else(too_long)?, Type::Double)
                }
                Err(_) => Expr::literal(Decimal::parse(digits.as_bytes()).ok_or_else(too_long)?.into(), Type::Number),
            }
        }
        other => return Err(Mistake::unsupported(literal.span, &format!("the literal {other}"))),
    })
}

pub fn text(text: &str) -> Expr {
    Expr::literal(text.into(), Type::String)
}

/// Reads `INTERVAL '1' HOUR`, `INTERVAL '1:30' HOUR TO MINUTE`, `INTERVAL 1 HOUR` or `INTERVAL '1 hour'`.
pub fn interval(interval: &ast::Interval) -> Planned<Expr> {
    read_interval(interval).ok_or_else(|| {
        let why =
            format!("{interval} cannot be read; write it as in INTERVAL '90' SECOND, in whole milliseconds or months");
        Mistake::at(interval.value.span(), why)
    })
}

fn read_interval(interval: &ast::Interval) -> Option<Expr> {
    let written = match &*interval.value {
        ast::Expr::Value(literal) => match &literal.value {
            ast::Value::SingleQuotedString(text) | ast::Value::Number(text, _) => text.trim(),
            _ => return None,
        },
        _ => return None,
    };
    let (written, first) = match &interval.leading_field {
        Some(unit) => (written, unit_name(&unit.to_string())),
        None => written.rsplit_once(' ').map(|(amount, unit)| (amount.trim(), unit_name(unit)))?,
    };
    let (sign, written) = written.strip_prefix('-').map_or((1, written), |rest| (-1, rest));
    let (amounts, units) = match &interval.last_field {
        None => (vec![written], vec![&*first]),
        Some(last) => {
            let last = unit_name(&last.to_string());
            let range = |units: &&'static [&'static str]| {
                let place = |name: &str| units.iter().position(|unit| *unit == name);
                units.get(place(&first)?..=place(&last)?)
            };
            (written.split([' ', ':', '-']).collect(), COMPOUND_UNITS.iter().find_map(range)?.to_vec())
        }
    };
    if amounts.len() != units.len() {
        return None;
    }
    let mut total = Decimal::from(0);
    for (amount, unit) in amounts.into_iter().zip(units) {
        total = total.plus(Decimal::parse(amount.as_bytes())?.times((sign * unit_size(unit)?.0).into()));
    }
    Some(Expr::literal(Value::Int(Value::from(total).as_int()?), unit_size(&first)?.1))
}

pub fn unit_name(written: &str) -> String {
    let name = written.to_uppercase();
    name.strip_suffix('S').unwrap_or(&name).into()
}

fn unit_size(unit: &str) -> Option<(i64, Type)> {
    let millis = match unit {
        "MILLISECOND" => 1,
        "SECOND" => SECOND,
        "MINUTE" => MINUTE,
        "HOUR" => HOUR,
        "DAY" => DAY,
        "WEEK" => 7 * DAY,
        "MONTH" => return Some((1, Type::Months)),
        "QUARTER" => return Some((3, Type::Months)),
        "YEAR" => return Some((12, Type::Months)),
        _ => return None,
    };
    Some((millis, Type::Interval))
}
