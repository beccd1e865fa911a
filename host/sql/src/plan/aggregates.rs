//! The aggregate functions: their names, and the types that they take and give.

use crate::expression::ColumnId;
use crate::value::Type;

#[derive(Clone, Debug, PartialEq)]
pub enum AggregateFunction {
    Count,
    Sum,
    Average,
    Min,
    Max,
    First,
    Last,
    Variance {
        is_sample: bool,
        is_root: bool,
    },
    ApproxDistinct,
    Percentile {
        fraction: f64,
        is_approximate: bool,
    },
    /// LISTAGG, with its separator.
    Concatenate(String),
    Collect,
    /// The value this many rows back. Only an OVER window has it.
    Lag(usize),
}

/// One call of an aggregate function. Earlier steps have computed its argument and its filter.
#[derive(Clone)]
pub struct AggregateCall {
    pub function: AggregateFunction,
    /// `None` for `count(*)`.
    pub argument: Option<ColumnId>,
    pub filter: Option<ColumnId>,
    pub is_distinct: bool,
    pub output: ColumnId,
}

impl AggregateFunction {
    /// The functions by name. The planner fills in a percentile's fraction and LISTAGG's separator.
    pub fn all() -> [(&'static str, Self); 20] {
        let variance = |is_sample, is_root| Self::Variance { is_sample, is_root };
        let percentile = |is_approximate| Self::Percentile { fraction: 0.5, is_approximate };
        [
            ("COUNT", Self::Count),
            ("SUM", Self::Sum),
            ("AVG", Self::Average),
            ("MIN", Self::Min),
            ("MAX", Self::Max),
            ("FIRST_VALUE", Self::First),
            ("LAST_VALUE", Self::Last),
            ("STDDEV", variance(true, true)),
            ("STDDEV_SAMP", variance(true, true)),
            ("STDDEV_POP", variance(false, true)),
            ("VARIANCE", variance(true, false)),
            ("VAR_SAMP", variance(true, false)),
            ("VAR_POP", variance(false, false)),
            ("APPROX_COUNT_DISTINCT", Self::ApproxDistinct),
            ("PERCENTILE", percentile(false)),
            ("MEDIAN", percentile(false)),
            ("APPROX_PERCENTILE", percentile(true)),
            ("LISTAGG", Self::Concatenate(",".into())),
            ("STRING_AGG", Self::Concatenate(",".into())),
            ("ARRAY_AGG", Self::Collect),
        ]
    }

    /// The error names the types that the function takes.
    pub fn result(&self, argument: &Type) -> Result<Type, &'static str> {
        let is_number = argument.is_numeric() || *argument == Type::Null;
        Ok(match (self, argument) {
            (Self::Count | Self::ApproxDistinct, _) => Type::BigInt,
            (Self::Min | Self::Max, _) if argument.is_nested() => return Err("values that can be compared"),
            (Self::Min | Self::Max | Self::First | Self::Last | Self::Lag(_), _) => argument.clone(),
            (Self::Collect, _) => Type::Array(Box::new(argument.clone())),
            (Self::Concatenate(_), Type::String) => Type::String,
            (Self::Concatenate(_), _) => return Err("a STRING"),
            _ if !is_number => return Err("a number"),
            (Self::Sum, &Type::Decimal { scale, .. }) => Type::Decimal { precision: 38, scale },
            (Self::Sum, _) => argument.clone(),
            (Self::Average, &Type::Decimal { scale, .. }) => Type::Decimal { precision: 38, scale: scale.max(6) },
            _ => Type::Double,
        })
    }

    /// State layouts hash this text, so it must never change.
    pub fn name(&self) -> String {
        match self {
            Self::Percentile { fraction, is_approximate: false } => format!("PERCENTILE[{fraction}]"),
            Self::Percentile { fraction, is_approximate: true } => format!("APPROX_PERCENTILE[{fraction}]"),
            Self::Concatenate(separator) => format!("LISTAGG[{separator}]"),
            Self::Lag(rows) => format!("LAG[{rows}]"),
            _ => Self::all().into_iter().find(|(_, function)| function == self).expect("the rest are listed").0.into(),
        }
    }
}

impl AggregateCall {
    pub fn inputs(&self) -> impl Iterator<Item = ColumnId> {
        self.argument.into_iter().chain(self.filter)
    }

    /// Whether the results for two spans of time can be combined, with no state but the accumulator.
    pub fn is_mergeable(&self) -> bool {
        use AggregateFunction::*;
        !self.is_distinct && matches!(self.function, Count | Sum | Average | Min | Max | First | Last | Variance { .. })
    }

    /// The value of the call over no rows is 0 if this holds, and otherwise NULL.
    pub fn is_count(&self) -> bool {
        matches!(self.function, AggregateFunction::Count | AggregateFunction::ApproxDistinct)
    }

    /// Whether the call's state grows with the number of values.
    pub fn keeps_values(&self, can_retract: bool) -> bool {
        use AggregateFunction::*;
        match self.function {
            Percentile { is_approximate: false, .. } | Concatenate(_) | Collect => true,
            Min | Max | First | Last | ApproxDistinct => can_retract || self.is_distinct,
            _ => self.is_distinct,
        }
    }
}
