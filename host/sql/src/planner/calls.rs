//! Binds function calls, and the special syntax that stands for one, such as `x LIKE y` and `EXTRACT(HOUR FROM t)`.

use sqlparser::ast::{self, FunctionArg, FunctionArgExpr, FunctionArgumentClause, Spanned};
use sqlparser::tokenizer::Span;

use super::expressions::{Binder, cast, placed};
use super::scope::advise;
use super::{Planner, aggregate_calls, literals, over, refuse_present, typing, window_functions};
use crate::expression::{ColumnId, Comparison, Expr};
use crate::functions;
use crate::mistake::{Mistake, Planned};
use crate::plan::aggregates::AggregateFunction;
use crate::value::{Computed, Type, Value};

const PLANNED_HERE: [&str; 8] = ["COALESCE", "IF", "IFNULL", "LAG", "NULLIF", "NOW", "PROCTIME", "ROW_NUMBER"];
const UNSUPPORTED: [&str; 12] = [
    "COLLECT",
    "CUME_DIST",
    "DENSE_RANK",
    "GROUPING",
    "GROUPING_ID",
    "JSON_ARRAYAGG",
    "JSON_OBJECTAGG",
    "LEAD",
    "NTH_VALUE",
    "NTILE",
    "PERCENT_RANK",
    "RANK",
];

/// A call's syntax, with the parts that no function takes already refused.
pub struct Call<'a> {
    /// In capitals.
    pub name: String,
    pub span: Span,
    /// Each argument's name, if it has one. `count(*)` has no arguments.
    pub args: Vec<(Option<&'a ast::Ident>, &'a ast::Expr)>,
    pub is_star: bool,
    pub is_distinct: bool,
    pub filter: Option<&'a ast::Expr>,
    pub null_treatment: Option<ast::NullTreatment>,
    pub over: Option<&'a ast::WindowType>,
    returning: Option<&'a ast::DataType>,
    /// The names in `JSON_OBJECT('name' VALUE x)`.
    labels: Vec<&'a ast::Ident>,
}

impl<'a> Call<'a> {
    pub fn read(function: &'a ast::Function) -> Planned<Self> {
        let ast::Function { name, uses_odbc_syntax, parameters, args, within_group, filter, null_treatment, over } =
            function;
        let span = name.span();
        refuse_present(
            || span,
            [
                (*uses_odbc_syntax, "{fn …}"),
                (*parameters != ast::FunctionArguments::None, "a second list of arguments"),
                (!within_group.is_empty(), "WITHIN GROUP"),
                (matches!(args, ast::FunctionArguments::Subquery(_)), "a subquery as a function's argument"),
            ],
        )?;
        let mut call = Self {
            filter: filter.as_deref(),
            null_treatment: *null_treatment,
            over: over.as_ref(),
            ..Self::named(name)
        };
        let ast::FunctionArguments::List(list) = args else { return Ok(call) };
        call.is_distinct = list.duplicate_treatment == Some(ast::DuplicateTreatment::Distinct);
        for clause in &list.clauses {
            match clause {
                FunctionArgumentClause::IgnoreOrRespectNulls(treatment) => call.null_treatment = Some(*treatment),
                FunctionArgumentClause::JsonReturningClause(clause) => call.returning = Some(&clause.data_type),
                _ => return Err(Mistake::unsupported(span, &format!("`{clause}` among a function's arguments"))),
            }
        }
        call.with_args(&list.args)
    }

    /// A table function that is written without `TABLE(…)` around it.
    pub fn of_table(name: &ast::ObjectName, args: &'a [FunctionArg]) -> Planned<Self> {
        Self::named(name).with_args(args)
    }

    fn named(name: &ast::ObjectName) -> Self {
        Self {
            name: name.to_string().trim_matches(['`', '"']).to_uppercase(),
            span: name.span(),
            args: Vec::new(),
            is_star: false,
            is_distinct: false,
            filter: None,
            null_treatment: None,
            over: None,
            returning: None,
            labels: Vec::new(),
        }
    }

    fn with_args(mut self, args: &'a [FunctionArg]) -> Planned<Self> {
        for arg in args {
            match arg {
                FunctionArg::Unnamed(FunctionArgExpr::Wildcard) if args.len() == 1 => self.is_star = true,
                FunctionArg::Unnamed(FunctionArgExpr::Expr(expr)) => self.args.push((None, expr)),
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } if self.name == "JSON_OBJECT" => {
                    self.labels.push(name);
                    self.args.push((None, expr));
                }
                FunctionArg::Named { name, arg: FunctionArgExpr::Expr(expr), .. } => self.args.push((Some(name), expr)),
                _ => return Err(Mistake::unsupported(self.span, &format!("the argument `{arg}`"))),
            }
        }
        Ok(self)
    }

    pub fn mistake(&self, why: impl Into<String>) -> Mistake {
        Mistake::at(self.span, why)
    }

    pub fn exprs(&self) -> impl Iterator<Item = &'a ast::Expr> {
        self.args.iter().map(|(_, expr)| *expr)
    }

    /// Refuses what only an aggregate or an OVER window can have.
    pub fn check_scalar(&self) -> Planned<()> {
        let extras = [
            (self.is_star, "*"),
            (self.is_distinct, "DISTINCT"),
            (self.filter.is_some(), "FILTER"),
            (self.null_treatment.is_some(), "IGNORE NULLS or RESPECT NULLS"),
            (self.over.is_some(), "OVER"),
        ];
        match extras.into_iter().find(|(is_present, _)| *is_present) {
            Some((_, extra)) => {
                Err(self.mistake(format!("{} is not an aggregate, so it cannot have {extra}", self.name)))
            }
            None => Ok(()),
        }
    }
}

pub fn bind<'a>(binder: &mut Binder<'_, 'a>, planner: &mut Planner<'a>, function: &'a ast::Function) -> Planned<Expr> {
    let call = Call::read(function)?;
    let name = call.name.as_str();
    refuse_present(
        || call.span,
        [
            (UNSUPPORTED.contains(&name), name),
            (call.args.iter().any(|(name, _)| name.is_some()), "a named argument"),
            (call.returning.is_some() && name != "JSON_VALUE", "RETURNING"),
        ],
    )?;
    let aggregate =
        AggregateFunction::all().into_iter().find(|(known, _)| *known == name).map(|(_, function)| function);
    if matches!(name, "ROW_NUMBER" | "LAG") || (aggregate.is_some() && call.over.is_some()) {
        return over::bind(binder, planner, &call, aggregate);
    }
    if let Some(aggregate) = aggregate {
        return aggregate_calls::bind(binder, planner, &call, aggregate);
    }
    call.check_scalar()?;
    if let Some(bound) = window_functions::bind_bound(binder, planner, &call) {
        return bound;
    }
    let mut args = Vec::new();
    for (index, syntax) in call.exprs().enumerate() {
        args.extend(call.labels.get(index).map(|label| literals::text(&label.value)));
        args.push(match syntax {
            ast::Expr::Identifier(unit) if index == 0 && matches!(name, "TIMESTAMPADD" | "TIMESTAMPDIFF") => {
                literals::text(&literals::unit_name(&unit.value))
            }
            // JSON that is built in place nests as JSON, although it is text everywhere else.
            ast::Expr::Function(inner) if builds_json(name) && builds_json(&Call::named(&inner.name).name) => {
                let json = binder.bind(planner, syntax)?;
                scalar(planner, "JSON", vec![json]).map_err(|why| call.mistake(why))?
            }
            _ => binder.bind(planner, syntax)?,
        });
    }
    if name == "NULLIF" {
        planner.count_expression_nodes(args.first().map_or(0, Expr::size))?;
    }
    let expr = scalar(planner, name, args).map_err(|why| call.mistake(why))?;
    match call.returning {
        Some(kind) => cast(planner, expr, kind, true).map_err(|why| call.mistake(why)),
        None => Ok(expr),
    }
}

fn builds_json(function: &str) -> bool {
    matches!(function, "JSON_OBJECT" | "JSON_ARRAY")
}

fn scalar(planner: &Planner<'_>, name: &str, args: Vec<Expr>) -> Computed<Expr> {
    let now = || planner.columns.expr(ColumnId::NOW);
    match (name, &args[..]) {
        ("PROCTIME" | "NOW" | "CURRENT_TIMESTAMP" | "LOCALTIMESTAMP" | "CURRENT_ROW_TIMESTAMP", []) => Ok(now()),
        ("CURRENT_DATE", []) => typing::cast(planner, now(), &Type::Date, false),
        ("CURRENT_TIME" | "LOCALTIME", []) => typing::cast(planner, now(), &Type::Time, false),
        ("UNIX_TIMESTAMP", []) => scalar(planner, name, vec![now()]),
        ("COALESCE", [_, ..]) | ("IFNULL" | "NVL", [_, _]) => typing::coalesce(planner, args),
        ("IF", [condition, then, otherwise]) => {
            typing::case(planner, vec![(typing::boolean(planner, condition.clone())?, then.clone())], otherwise.clone())
        }
        ("NULLIF", [value, other]) => {
            let is_equal = typing::compare(planner, Comparison::Equal, value.clone(), other.clone())?;
            typing::case(planner, vec![(is_equal, Expr::literal(Value::Null, Type::Null))], value.clone())
        }
        _ if PLANNED_HERE.contains(&name) || name == "NVL" => {
            Err(format!("{name} does not take {} arguments", args.len()))
        }
        _ => typing::call(planner, name, args).unwrap_or_else(|| {
            let aggregates = AggregateFunction::all().map(|(name, _)| name);
            let advice = advise(name, functions::names().into_iter().chain(aggregates).chain(PLANNED_HERE));
            let advice = if advice.ends_with('?') { &advice } else { "the SQL reference lists them all" };
            Err(format!("there is no function {name}; {advice}"))
        }),
    }
}

/// Binds syntax that stands for a function, and refuses any other that is left.
pub fn bind_special_form<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    syntax: &'a ast::Expr,
) -> Planned<Expr> {
    use ast::Expr::*;
    let mut is_negated = false;
    let mut unit = None;
    let some = |expr: &'a ast::Expr| Some(expr);
    let (name, args): (_, Vec<Option<&ast::Expr>>) = match syntax {
        Like { negated, expr, pattern, escape_char, any: false }
        | ILike { negated, expr, pattern, escape_char, any: false }
        | SimilarTo { negated, expr, pattern, escape_char } => {
            is_negated = *negated;
            let name = match syntax {
                Like { .. } => "LIKE",
                ILike { .. } => "ILIKE",
                _ => "SIMILAR",
            };
            (name, vec![some(expr), some(pattern), escape_char.as_deref()])
        }
        RLike { negated, expr, pattern, .. } => {
            is_negated = *negated;
            ("REGEXP", vec![some(expr), some(pattern)])
        }
        IsJson { expr, kind: None, unique_keys: None, negated } => {
            is_negated = *negated;
            ("IS_JSON", vec![some(expr)])
        }
        Substring { expr, substring_from: Some(from), substring_for, .. } => {
            ("SUBSTRING", vec![some(expr), some(from), substring_for.as_deref()])
        }
        Position { expr, r#in } => ("POSITION", vec![some(expr), some(r#in)]),
        Overlay { expr, overlay_what, overlay_from, overlay_for } => {
            ("OVERLAY", vec![some(expr), some(overlay_what), some(overlay_from), overlay_for.as_deref()])
        }
        Trim { trim_where, trim_what, expr, trim_characters: None } => {
            let name = match trim_where {
                Some(ast::TrimWhereField::Leading) => "LTRIM",
                Some(ast::TrimWhereField::Trailing) => "RTRIM",
                Some(ast::TrimWhereField::Both) | None => "BTRIM",
            };
            (name, vec![some(expr), trim_what.as_deref()])
        }
        Extract { field, expr, .. } => {
            unit = Some((0, field));
            ("EXTRACT", vec![some(expr)])
        }
        Floor { expr, field: ast::CeilFloorKind::DateTimeField(field) }
        | Ceil { expr, field: ast::CeilFloorKind::DateTimeField(field) } => {
            unit = (*field != ast::DateTimeField::NoDateTime).then_some((1, field));
            (if matches!(syntax, Floor { .. }) { "FLOOR" } else { "CEIL" }, vec![some(expr)])
        }
        Array(array) => ("ARRAY", array.elem.iter().map(Some).collect()),
        Prefixed { prefix, value }
            if prefix.value == "MAP"
                && let Array(array) = &**value =>
        {
            ("MAP", array.elem.iter().map(Some).collect())
        }
        _ => return Err(Mistake::unsupported(syntax.span(), &construct(syntax))),
    };
    let mut args = binder.bind_all(planner, args.into_iter().flatten())?;
    if let Some((index, unit)) = unit {
        args.insert(index, literals::text(&literals::unit_name(&unit.to_string())));
    }
    let expr = placed(scalar(planner, name, args), syntax)?;
    Ok(if is_negated { expr.negated() } else { expr })
}

fn construct(syntax: &ast::Expr) -> String {
    match syntax {
        ast::Expr::GroupingSets(_) => "GROUPING SETS".into(),
        ast::Expr::Collate { .. } => "COLLATE".into(),
        ast::Expr::AtTimeZone { .. } => "AT TIME ZONE".into(),
        ast::Expr::AnyOp { .. } => "a comparison with ANY or SOME".into(),
        ast::Expr::AllOp { .. } => "a comparison with ALL".into(),
        ast::Expr::Tuple(_) => "a list of values in brackets".into(),
        _ => format!("`{}`", tidemill_core::error::excerpt(syntax.to_string().as_bytes(), 80)),
    }
}
