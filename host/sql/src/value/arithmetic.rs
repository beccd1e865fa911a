//! The operators `+`, `-`, `*`, `/` and `%`, on numbers, times and intervals.

use std::fmt;

use jiff::tz::TimeZone;

use super::calendar::{self, DAY_MILLIS};
use super::{Computed, Decimal, Type, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Operator {
    Add,
    Subtract,
    Multiply,
    Divide,
    Remainder,
}

impl fmt::Display for Operator {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Add => "+",
            Self::Subtract => "-",
            Self::Multiply => "*",
            Self::Divide => "/",
            Self::Remainder => "%",
        })
    }
}

/// An operator, specialised for the types of its operands.
#[derive(Clone, Debug)]
pub struct Arithmetic {
    pub result: Type,
    operator: Operator,
    rule: Rule,
    /// Whether the rule takes the operands in the other order, as for an interval plus a time.
    is_swapped: bool,
    zone: TimeZone,
}

/// How a result is computed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    /// Both operands are counts of the same unit.
    Whole,
    Number,
    Decimal {
        whole: u8,
        scale: u8,
    },
    Double,
    /// An interval, times or over a number.
    Scale,
    /// A time, plus or minus an interval.
    Shift {
        start: Point,
        by_months: bool,
    },
    /// The interval between two times.
    Between(Point, Point),
}

/// The types that are points in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Point {
    Timestamp,
    Date,
    Time,
}

impl Point {
    fn of(kind: &Type) -> Option<Self> {
        match kind {
            Type::Timestamp => Some(Self::Timestamp),
            Type::Date => Some(Self::Date),
            Type::Time => Some(Self::Time),
            _ => None,
        }
    }
}

impl Arithmetic {
    /// The error says why the types do not fit, and what to write instead.
    pub fn new(operator: Operator, left: &Type, right: &Type, zone: &TimeZone) -> Result<Self, String> {
        let commutes = matches!(operator, Operator::Add | Operator::Multiply);
        let build = |left: &Type, right: &Type| {
            let direct = choose(operator, left, right);
            let is_swapped = direct.is_none();
            let (rule, result) = direct.or_else(|| choose(operator, right, left).filter(|_| commutes))?;
            Some(Self { result, operator, rule, is_swapped, zone: zone.clone() })
        };
        // NULL stands for the first of these types that fits.
        let stand_ins = |other: &Type| match other.is_numeric() {
            true => vec![other.clone()],
            false => vec![Type::Interval, other.clone(), Type::BigInt],
        };
        let built = match (left, right) {
            (Type::Null, Type::Null) => build(&Type::BigInt, &Type::BigInt),
            (Type::Null, _) => stand_ins(right).iter().find_map(|left| build(left, right)),
            (_, Type::Null) => stand_ins(left).iter().find_map(|right| build(left, right)),
            _ => build(left, right),
        };
        built.ok_or_else(|| format!("cannot compute {left} {operator} {right}; {}", advice(operator, left, right)))
    }

    /// Takes values of the types that `new` was given. NULL gives NULL.
    #[inline]
    pub fn apply(&self, left: &Value, right: &Value) -> Computed {
        if let (Rule::Whole | Rule::Number, Value::Int(left), Value::Int(right)) = (self.rule, left, right)
            && let Some(result) = whole(self.operator, *left, *right)
        {
            return Ok(Value::Int(result));
        }
        if self.is_swapped { self.apply_rule(right, left) } else { self.apply_rule(left, right) }
    }

    fn apply_rule(&self, left: &Value, right: &Value) -> Computed {
        if left.is_null() || right.is_null() {
            return Ok(Value::Null);
        }
        let divides = matches!(self.operator, Operator::Divide | Operator::Remainder);
        if divides && matches!(right, Value::Int(0) | Value::Double(0.0)) {
            return Err("division by zero; to get NULL instead, divide by NULLIF(x, 0)".into());
        }
        let result = match (self.rule, left, right) {
            (Rule::Whole, Value::Int(left), Value::Int(right)) => whole(self.operator, *left, *right).map(Value::Int),
            (Rule::Number, ..) => self.exact(left, right, i32::MAX).filter(|sum| sum.is_in_range()).map(Value::from),
            (Rule::Decimal { whole, scale }, ..) => {
                self.exact(left, right, scale.into()).filter(|result| result.fits(whole)).map(Value::from)
            }
            (Rule::Double, ..) => self.double(left, right).and_then(|result| Value::double(result).ok()),
            (Rule::Scale, ..) => self.scale(left, right).map(Value::Int),
            (Rule::Shift { start, by_months }, Value::Int(time), Value::Int(span)) => {
                return self.shift(start, *time, by_months, *span).map(Value::Int);
            }
            (Rule::Between(later, earlier), Value::Int(left), Value::Int(right)) => {
                self.millis(later, earlier, *left)?.checked_sub(self.millis(earlier, later, *right)?).map(Value::Int)
            }
            _ => None,
        };
        result.ok_or_else(|| self.overflow(left, right))
    }

    #[inline]
    fn exact(&self, left: &Value, right: &Value, places: i32) -> Option<Decimal> {
        let left = left.as_decimal()?;
        let right = right.as_decimal()?;
        match self.operator {
            Operator::Add => Some(left.plus_rounded(right, places)),
            Operator::Subtract => Some(left.plus_rounded(right.negated(), places)),
            Operator::Multiply => Some(left.times_rounded(right, places)),
            Operator::Divide => left.divided(right, places),
            Operator::Remainder => Some(left.remainder(right)?.rounded(places)),
        }
    }

    #[inline]
    fn double(&self, left: &Value, right: &Value) -> Option<f64> {
        let left = left.as_double()?;
        let right = right.as_double().filter(|right| right.is_finite())?;
        Some(match self.operator {
            Operator::Add => left + right,
            Operator::Subtract => left - right,
            Operator::Multiply => left * right,
            Operator::Divide => left / right,
            Operator::Remainder => left % right,
        })
    }

    /// Rounds to a whole millisecond or month.
    fn scale(&self, span: &Value, factor: &Value) -> Option<i64> {
        let factor = if let Value::Double(factor) = factor { &Decimal::from_f64(*factor).into() } else { factor };
        self.exact(span, factor, 0)?.to_i64()
    }

    fn shift(&self, start: Point, time: i64, by_months: bool, span: i64) -> Computed<i64> {
        let span = if self.operator == Operator::Add { Some(span) } else { span.checked_neg() };
        let span = span.ok_or_else(calendar::out_of_range)?;
        let local = match (start, by_months) {
            (Point::Timestamp, false) => return calendar::checked(time.saturating_add(span)),
            (Point::Time, false) => return Ok((time + span % DAY_MILLIS).rem_euclid(DAY_MILLIS)),
            (Point::Time, true) => return Ok(time),
            (Point::Timestamp, true) => calendar::plus_months(calendar::to_local(time, &self.zone), span)?,
            // A date moves on the zone's clocks, so that a day later is midnight again even if the clocks changed.
            (Point::Date, false) => time.saturating_mul(DAY_MILLIS).saturating_add(span),
            (Point::Date, true) => calendar::plus_months(time.saturating_mul(DAY_MILLIS), span)?,
        };
        calendar::from_local(local, &self.zone)
    }

    /// A time in milliseconds, for comparing with one of the type `other`. Two dates are whole days apart in any zone.
    fn millis(&self, point: Point, other: Point, time: i64) -> Computed<i64> {
        match (point, other) {
            (Point::Date, Point::Date) => Ok(time.saturating_mul(DAY_MILLIS)),
            (Point::Date, _) => calendar::from_local(time.saturating_mul(DAY_MILLIS), &self.zone),
            _ => Ok(time),
        }
    }

    #[cold]
    fn overflow(&self, left: &Value, right: &Value) -> String {
        let show = |value: &Value| match value.as_decimal() {
            Some(number) => number.to_string(),
            None => format!("{:?}", value.as_double().unwrap_or_default()),
        };
        let advice = match self.result {
            Type::BigInt | Type::Decimal { .. } => "; cast an operand to NUMBER or DOUBLE",
            _ => "",
        };
        format!("{} {} {} is out of range for {}{advice}", show(left), self.operator, show(right), self.result)
    }
}

/// Returns `None` on overflow, and for division by zero.
#[inline]
fn whole(operator: Operator, left: i64, right: i64) -> Option<i64> {
    match operator {
        Operator::Add => left.checked_add(right),
        Operator::Subtract => left.checked_sub(right),
        Operator::Multiply => left.checked_mul(right),
        Operator::Divide => left.checked_div(right),
        Operator::Remainder => (right != 0).then(|| left.wrapping_rem(right)),
    }
}

/// The rule and the result's type, for operands in this order.
fn choose(operator: Operator, left: &Type, right: &Type) -> Option<(Rule, Type)> {
    if left.is_numeric() && right.is_numeric() {
        return choose_for_numbers(operator, left, right);
    }
    let is_span = |kind: &Type| matches!(kind, Type::Interval | Type::Months);
    match operator {
        Operator::Multiply | Operator::Divide if is_span(left) && right.is_numeric() => {
            Some((Rule::Scale, left.clone()))
        }
        Operator::Add | Operator::Subtract if is_span(left) && left == right => Some((Rule::Whole, left.clone())),
        Operator::Add | Operator::Subtract if is_span(right) => {
            let start = Point::of(left)?;
            let result = if start == Point::Time { Type::Time } else { Type::Timestamp };
            Some((Rule::Shift { start, by_months: *right == Type::Months }, result))
        }
        Operator::Subtract if left.common(right).is_some() => {
            Some((Rule::Between(Point::of(left)?, Point::of(right)?), Type::Interval))
        }
        _ => None,
    }
}

fn choose_for_numbers(operator: Operator, left: &Type, right: &Type) -> Option<(Rule, Type)> {
    Some(match left.common(right)? {
        Type::BigInt => (Rule::Whole, Type::BigInt),
        Type::Number if operator != Operator::Divide => (Rule::Number, Type::Number),
        Type::Number | Type::Double => (Rule::Double, Type::Double),
        _ => {
            let (whole, scale) = decimal_places(operator, left.places()?, right.places()?);
            (Rule::Decimal { whole, scale }, Type::Decimal { precision: whole + scale, scale })
        }
    })
}

/// Flink's rule for how many digits a DECIMAL result has before the point, and after it.
fn decimal_places(operator: Operator, left: (u8, u8), right: (u8, u8)) -> (u8, u8) {
    /// A result that would have over 38 digits gives up places after the point, down to this many.
    const SCALE_KEPT: u8 = 6;
    let (left_whole, left_scale) = left;
    let (right_whole, right_scale) = right;
    let (whole, scale) = match operator {
        Operator::Add | Operator::Subtract => (left_whole.max(right_whole) + 1, left_scale.max(right_scale)),
        Operator::Multiply => (left_whole + right_whole + 1, left_scale + right_scale),
        Operator::Divide => (left_whole + right_scale, SCALE_KEPT.max(left_scale + right_whole + right_scale + 1)),
        Operator::Remainder => (left_whole.min(right_whole), left_scale.max(right_scale)),
    };
    let scale = scale.min(Type::PRECISION_MAX.saturating_sub(whole).max(SCALE_KEPT));
    (whole.min(Type::PRECISION_MAX - scale), scale)
}

fn advice(operator: Operator, left: &Type, right: &Type) -> &'static str {
    let either = |test: fn(&Type) -> bool| test(left) || test(right);
    if operator == Operator::Add && *left == Type::String && *right == Type::String {
        "join text with || or CONCAT"
    } else if either(|kind| matches!(kind, Type::String | Type::Json)) {
        "convert the text first, as in CAST(x AS NUMBER), or declare the column's type in `schema`"
    } else if either(|kind| Point::of(kind).is_some()) {
        "a time takes + or - with an interval, such as INTERVAL '5' MINUTE, or - with another time"
    } else if either(|kind| matches!(kind, Type::Interval | Type::Months)) {
        "an interval takes + or - with one of its own type, and * or / with a number"
    } else if either(|kind| *kind == Type::Boolean) {
        "CAST(x AS INT) turns a BOOLEAN into 1 or 0"
    } else {
        "take a number out of the nested value first, as in x.name or x[1]"
    }
}
