//! Turns an expression's syntax into a typed expression over the columns in scope.

use std::collections::BTreeMap;

use sqlparser::ast::{self, BinaryOperator, Ident, Spanned, UnaryOperator};
use sqlparser::tokenizer::Span;

use super::aggregate_calls::PendingCall;
use super::over::PendingOver;
use super::scope::{Scope, advise, matching};
use super::subqueries::Subquery;
use super::window_functions::GroupWindow;
use super::{Planner, calls, literals, subqueries, tables, typing};
use crate::expression::{ColumnId, Comparison, Expr, Op};
use crate::mistake::{Mistake, Planned, Remedy};
use crate::value::arithmetic::Operator;
use crate::value::json::{Reader, Spelling};
use crate::value::{Computed, Type, Value};

/// Evaluation recurses once for each level. A chain of ANDs or of ORs is one level.
const DEPTH_MAX: usize = 200;

/// What an expression may refer to in one clause, and what it leaves for the clause's planner to add.
pub struct Binder<'s, 'a> {
    pub scope: &'s Scope,
    /// The clause's name, for messages.
    pub clause: &'static str,
    /// The enclosing query's columns, in the WHERE of a subquery.
    pub outer: Option<&'s Scope>,
    /// The SELECT list's aliases. A name that is no column may be one of these.
    pub aliases: &'s [(&'a Ident, &'a ast::Expr)],
    pub named_windows: &'a [ast::NamedWindowDefinition],
    pub group_window: Option<&'s GroupWindow>,
    /// Each of these is `None` where the clause cannot have such a call.
    pub aggregates: Option<Vec<PendingCall>>,
    pub overs: Option<Vec<PendingOver>>,
    pub subqueries: Option<Vec<Subquery>>,
    /// Where each column was last named.
    pub places: BTreeMap<ColumnId, Span>,
    depth: usize,
}

impl<'s, 'a> Binder<'s, 'a> {
    pub fn new(scope: &'s Scope, clause: &'static str) -> Self {
        Self {
            scope,
            clause,
            outer: None,
            aliases: &[],
            named_windows: &[],
            group_window: None,
            aggregates: None,
            overs: None,
            subqueries: None,
            places: BTreeMap::new(),
            depth: 0,
        }
    }

    pub fn condition(&mut self, planner: &mut Planner<'a>, syntax: &'a ast::Expr) -> Planned<Expr> {
        let expr = self.bind(planner, syntax)?;
        placed(typing::boolean(planner, expr), syntax)
    }

    pub fn bind_all(
        &mut self,
        planner: &mut Planner<'a>,
        syntaxes: impl IntoIterator<Item = &'a ast::Expr>,
    ) -> Planned<Vec<Expr>> {
        syntaxes.into_iter().map(|syntax| self.bind(planner, syntax)).collect()
    }

    pub fn bind(&mut self, planner: &mut Planner<'a>, syntax: &'a ast::Expr) -> Planned<Expr> {
        if self.depth == DEPTH_MAX {
            return Err(Mistake::at(
                Span::empty(),
                "an expression nests too deeply: the limit is 200 levels; use WITH",
            ));
        }
        planner.count_expression_nodes(1)?;
        self.depth += 1;
        let expr = self.bind_node(planner, syntax);
        self.depth -= 1;
        expr
    }

    fn bind_node(&mut self, planner: &mut Planner<'a>, syntax: &'a ast::Expr) -> Planned<Expr> {
        use ast::Expr::*;
        let negated_if = |is_negated: bool, expr: Expr| if is_negated { expr.negated() } else { expr };
        let typed = match syntax {
            Identifier(name) => return self.name(planner, std::slice::from_ref(name)),
            CompoundIdentifier(parts) => return self.name(planner, parts),
            CompoundFieldAccess { root, access_chain } => return self.access(planner, root, access_chain),
            Nested(inner) => return self.bind(planner, inner),
            Value(literal) => return literals::value(literal),
            Interval(interval) => return literals::interval(interval),
            Function(function) => return calls::bind(self, planner, function),
            Subquery(query) => return subqueries::bind_scalar(self, planner, query),
            TypedString(typed) => cast(planner, literals::value(&typed.value)?, &typed.data_type, false),
            Cast { kind, expr, data_type, format: None } => {
                let expr = self.bind(planner, expr)?;
                cast(planner, expr, data_type, matches!(kind, ast::CastKind::TryCast | ast::CastKind::SafeCast))
            }
            BinaryOp { op: op @ (BinaryOperator::And | BinaryOperator::Or), .. } => {
                let operands = operands(syntax, op).into_iter().map(|operand| self.condition(planner, operand));
                let op = if *op == BinaryOperator::And { Op::And } else { Op::Or };
                Ok(Expr::condition(op, operands.collect::<Planned<_>>()?))
            }
            BinaryOp { left, op, right } => {
                let left = self.bind(planner, left)?;
                let right = self.bind(planner, right)?;
                binary(planner, op, left, right)
            }
            UnaryOp { op: UnaryOperator::Not, expr } => Ok(self.condition(planner, expr)?.negated()),
            UnaryOp { op: op @ (UnaryOperator::Minus | UnaryOperator::Plus), expr } => {
                let expr = self.bind(planner, expr)?;
                let sign = Expr::whole(if *op == UnaryOperator::Minus { -1 } else { 1 });
                typing::arithmetic(planner, Operator::Multiply, expr, sign)
            }
            IsNull(expr) | IsUnknown(expr) => Ok(self.bind(planner, expr)?.null_test()),
            IsNotNull(expr) | IsNotUnknown(expr) => Ok(self.bind(planner, expr)?.null_test().negated()),
            IsTrue(expr) | IsNotTrue(expr) | IsFalse(expr) | IsNotFalse(expr) => {
                let truth = self::Value::Bool(matches!(syntax, IsTrue(_) | IsNotTrue(_)));
                let same = Expr::condition(
                    Op::Same,
                    vec![self.condition(planner, expr)?, Expr::literal(truth, Type::Boolean)],
                );
                Ok(negated_if(matches!(syntax, IsNotTrue(_) | IsNotFalse(_)), same))
            }
            IsDistinctFrom(left, right) | IsNotDistinctFrom(left, right) => {
                let operands = self.bind_all(planner, [&**left, right])?;
                let same = typing::comparable(planner, operands).map(|args| Expr::condition(Op::Same, args));
                same.map(|same| negated_if(matches!(syntax, IsDistinctFrom(..)), same))
            }
            In { expr, target: ast::InTarget::List(list), negated, global: false } => {
                let candidates = self.bind_all(planner, [&**expr].into_iter().chain(list))?;
                if candidates[1..].iter().any(|candidate| candidate.as_literal().is_none()) {
                    planner.count_expression_nodes(candidates[0].size() * list.len())?;
                }
                typing::is_in(planner, candidates).map(|expr| negated_if(*negated, expr))
            }
            Between { expr, negated, low, high } => {
                let mut bound = |comparison, limit| {
                    let value = self.bind(planner, expr)?;
                    let limit = self.bind(planner, limit)?;
                    placed(typing::compare(planner, comparison, value, limit), syntax)
                };
                let bounds = vec![bound(Comparison::AtLeast, low)?, bound(Comparison::AtMost, high)?];
                Ok(negated_if(*negated, Expr::condition(Op::And, bounds)))
            }
            Case { operand, conditions, else_result, .. } => {
                let branches = conditions.iter().map(|branch| self.case_branch(planner, operand.as_deref(), branch));
                let branches = branches.collect::<Planned<_>>()?;
                let otherwise = else_result.as_ref().map(|otherwise| self.bind(planner, otherwise)).transpose()?;
                typing::case(planner, branches, otherwise.unwrap_or(Expr::literal(self::Value::Null, Type::Null)))
            }
            Exists { .. } | In { target: ast::InTarget::Subquery(_), .. } => {
                Err("EXISTS and IN with a subquery are supported only in WHERE and HAVING, joined by AND".into())
            }
            _ => return calls::bind_special_form(self, planner, syntax),
        };
        placed(typed, syntax)
    }

    fn case_branch(
        &mut self,
        planner: &mut Planner<'a>,
        operand: Option<&'a ast::Expr>,
        branch: &'a ast::CaseWhen,
    ) -> Planned<(Expr, Expr)> {
        let condition = match operand {
            None => self.condition(planner, &branch.condition)?,
            Some(operand) => {
                let operand = self.bind(planner, operand)?;
                let value = self.bind(planner, &branch.condition)?;
                placed(typing::compare(planner, Comparison::Equal, operand, value), &branch.condition)?
            }
        };
        Ok((condition, self.bind(planner, &branch.result)?))
    }

    /// A column, perhaps after its table's name, and then any fields within it.
    fn name(&mut self, planner: &mut Planner<'a>, parts: &[Ident]) -> Planned<Expr> {
        let found = match (self.scope.resolve(parts)?, self.outer) {
            (None, Some(outer)) => outer.resolve(parts)?,
            (found, _) => found,
        };
        let Some((column, used)) = found else {
            let aliases = matching(self.aliases.iter(), &parts[0].value, |(alias, _)| &alias.value);
            let ([(_, aliased)], [_]) = (&aliases[..], parts) else {
                return Err(self.scope.unknown(parts).with_remedy(Remedy::Sample));
            };
            // An alias cannot refer to an alias, so there is no cycle.
            let aliases = std::mem::take(&mut self.aliases);
            let expr = self.bind(planner, aliased);
            self.aliases = aliases;
            return expr;
        };
        let span = parts[0].span;
        let mut expr = tables::typed_column(planner, column, span)?;
        for part in &parts[used..] {
            expr = member(planner, expr, part)?;
        }
        self.places.extend(expr.as_column().map(|column| (column, span)));
        Ok(expr)
    }

    fn access(
        &mut self,
        planner: &mut Planner<'a>,
        root: &'a ast::Expr,
        chain: &'a [ast::AccessExpr],
    ) -> Planned<Expr> {
        let as_name = |access: &'a ast::AccessExpr| match access {
            ast::AccessExpr::Dot(ast::Expr::Identifier(name)) => Some(name),
            _ => None,
        };
        let (mut expr, rest) = match root {
            ast::Expr::Identifier(first) => {
                let parts: Vec<_> = [first].into_iter().chain(chain.iter().map_while(as_name)).cloned().collect();
                (self.name(planner, &parts)?, &chain[parts.len() - 1..])
            }
            _ => (self.bind(planner, root)?, chain),
        };
        if rest.len() > DEPTH_MAX {
            return Err(Mistake::at(root.span(), "an expression nests too deeply: the limit is 200 levels; use WITH"));
        }
        for access in rest {
            expr = match (as_name(access), access) {
                (Some(name), _) => member(planner, expr, name)?,
                (_, ast::AccessExpr::Subscript(ast::Subscript::Index { index: syntax })) => {
                    let index = self.bind(planner, syntax)?;
                    match index.as_literal().and_then(Value::as_text) {
                        Some(name) => member(planner, expr, &Ident::with_span(syntax.span(), name))?,
                        None => placed(element(planner, expr, index), syntax)?,
                    }
                }
                _ => return Err(Mistake::unsupported(root.span(), &format!("`{access}` after a value"))),
            };
        }
        Ok(expr)
    }
}

/// Gives a type error the place of its expression.
pub fn placed<T>(typed: Computed<T>, syntax: &ast::Expr) -> Planned<T> {
    typed.map_err(|why| Mistake::at(syntax.span(), why))
}

/// The operands of a chain of one operator, in order. Chains can be long, so this does not recurse.
pub fn operands<'a>(chain: &'a ast::Expr, operator: &BinaryOperator) -> Vec<&'a ast::Expr> {
    let mut found = Vec::new();
    let mut pending = vec![chain];
    while let Some(expr) = pending.pop() {
        match expr {
            ast::Expr::BinaryOp { left, op, right } if op == operator => pending.extend([&**right, left]),
            ast::Expr::Nested(inner) => pending.push(inner),
            _ => found.push(expr),
        }
    }
    found
}

/// A type has no length or precision of its own, so the cast applies the one that is written.
pub fn cast(planner: &Planner<'_>, expr: Expr, kind: &ast::DataType, is_try: bool) -> Computed<Expr> {
    let written = kind.to_string().to_uppercase();
    let expr = typing::cast(planner, expr, &kind.to_string().parse()?, is_try)?;
    let size = written.split_once('(').and_then(|(_, rest)| rest.split_once(')')?.0.parse::<i64>().ok());
    let call = |name: &str, args| typing::call(planner, name, args).expect("it is a function");
    match (&expr.kind, size) {
        (Type::String, Some(length)) if written.contains("VAR") => call("LEFT", vec![expr, Expr::whole(length)]),
        (Type::String, Some(length)) => call("RPAD", vec![expr, Expr::whole(length), literals::text(" ")]),
        (Type::Timestamp, Some(0)) => call("FLOOR", vec![expr, literals::text("SECOND")]),
        (Type::Timestamp | Type::Time, Some(..3)) => {
            Err(format!("a cast to {written} is not supported; give it 3 digits"))
        }
        _ => Ok(expr),
    }
}

fn binary(planner: &Planner<'_>, op: &BinaryOperator, left: Expr, right: Expr) -> Computed<Expr> {
    use BinaryOperator::*;
    match op {
        Plus => typing::arithmetic(planner, Operator::Add, left, right),
        Minus => typing::arithmetic(planner, Operator::Subtract, left, right),
        Multiply => typing::arithmetic(planner, Operator::Multiply, left, right),
        Divide => typing::arithmetic(planner, Operator::Divide, left, right),
        Modulo => typing::arithmetic(planner, Operator::Remainder, left, right),
        Eq => typing::compare(planner, Comparison::Equal, left, right),
        NotEq => typing::compare(planner, Comparison::Unequal, left, right),
        Lt => typing::compare(planner, Comparison::Less, left, right),
        LtEq => typing::compare(planner, Comparison::AtMost, left, right),
        Gt => typing::compare(planner, Comparison::Greater, left, right),
        GtEq => typing::compare(planner, Comparison::AtLeast, left, right),
        StringConcat => typing::call(planner, "CONCAT", vec![left, right]).expect("it is a function"),
        _ => Err(format!("the operator `{op}` is not supported; use a function in its place")),
    }
}

/// A field of a ROW, or a member of a MAP or of a JSON object.
pub fn member(planner: &mut Planner<'_>, container: Expr, name: &Ident) -> Planned<Expr> {
    let shown = || typing::describe(planner, &container);
    let (exact_name, kind) = match &container.kind {
        Type::Map(kind) => (name.value.clone(), (**kind).clone()),
        Type::Json => (name.value.clone(), Type::Json),
        Type::Row(fields) => match matching(fields.iter(), &name.value, |(name, _)| name)[..] {
            [field] => field.clone(),
            _ => {
                let advice = advise(&name.value, fields.iter().map(|(name, _)| &**name));
                let why = format!("`{}` has no field `{}`; {advice}", planner.columns.show(&container), name.value);
                return Err(Mistake::at(name.span, why).with_remedy(Remedy::Sample));
            }
        },
        _ => {
            let why =
                format!("{} has no fields, so it has no `{}`; for JSON in text, use JSON_VALUE", shown(), name.value);
            return Err(Mistake::at(name.span, why));
        }
    };
    if let Some(column) =
        container.as_column().and_then(|parent| tables::nested_field(planner, parent, &exact_name, &kind))
    {
        return tables::typed_column(planner, column, name.span);
    }
    Ok(read_from(container, literals::text(&exact_name), kind))
}

fn element(planner: &Planner<'_>, container: Expr, index: Expr) -> Computed<Expr> {
    let (kind, index_kind) = match &container.kind {
        Type::Array(kind) => ((**kind).clone(), Type::BigInt),
        Type::Map(kind) => ((**kind).clone(), Type::String),
        Type::Json => (Type::Json, if index.kind.is_exact() { Type::BigInt } else { Type::String }),
        _ => return Err(format!("{} is not an array or a map", typing::describe(planner, &container))),
    };
    if index_kind == Type::BigInt && index.as_literal().and_then(Value::as_int).is_some_and(|number| number < 1) {
        return Err("an array's elements are numbered from 1".into());
    }
    Ok(read_from(container, typing::convert(planner, index, &index_kind)?, kind))
}

pub fn read_from(container: Expr, index: Expr, kind: Type) -> Expr {
    // With no value to infer a type from, the value is passed on as it is.
    let kind = if kind == Type::Null { Type::Json } else { kind };
    Expr { op: Op::Element(Box::new(Reader::new(kind.clone(), Spelling::plain()))), args: vec![container, index], kind }
}
