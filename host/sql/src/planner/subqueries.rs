//! Plans subqueries in expressions as joins: IN and EXISTS as semi-joins, and a single value as a left join.

use sqlparser::ast::{self, Spanned};
use sqlparser::tokenizer::Span;

use super::expressions::{Binder, placed};
use super::group_by::{self, Grouping};
use super::join_tree::Tree;
use super::joins::JoinRequest;
use super::scope::Scope;
use super::{Planner, Selected, queries, ranks, typing};
use crate::expression::{ColumnId, Comparison, Expr, Op};
use crate::mistake::{Mistake, Planned};
use crate::plan::{JoinKind, Relation, Step};
use crate::value::{Type, Value};

/// A planned subquery that has yet to be joined with the rows of the enclosing query.
pub struct Subquery {
    relation: Relation,
    kind: JoinKind,
    pub conditions: Vec<Expr>,
    span: Span,
}

/// How a subquery refers to the enclosing query.
pub struct Correlation<'s> {
    pub outer: &'s Scope,
    /// The conjuncts of the subquery's WHERE that use the enclosing query's columns. They become the join's condition.
    pub conditions: Vec<Expr>,
    /// Whether the subquery has an aggregate and no GROUP BY of its own, and so gives a row even for no input.
    is_global_aggregate: bool,
}

impl Correlation<'_> {
    /// Groups the subquery by its side of each condition, which computes it for all rows of the enclosing query at once.
    pub fn group(
        &mut self,
        planner: &mut Planner<'_>,
        relation: &mut Relation,
        grouping: &mut Grouping,
        span: Span,
    ) -> Planned<()> {
        self.is_global_aggregate = grouping.columns().is_empty();
        for condition in &mut self.conditions {
            let is_inner = |expr: &Expr| {
                expr.columns().into_iter().map(|column| relation.provides(column, &planner.columns)).collect::<Vec<_>>()
            };
            let inner = match (&condition.op, &condition.args[..]) {
                (Op::Compare(Comparison::Equal), [a, b])
                    if !is_inner(a).contains(&false) && !is_inner(b).contains(&true) =>
                {
                    0
                }
                (Op::Compare(Comparison::Equal), [a, b])
                    if !is_inner(b).contains(&false) && !is_inner(a).contains(&true) =>
                {
                    1
                }
                _ => {
                    return Err(Mistake::at(
                        span,
                        "a subquery with an aggregate can refer to the enclosing query only with =",
                    ));
                }
            };
            let column = grouping.add(planner, relation, condition.args[inner].clone());
            condition.args[inner] = planner.columns.expr(column);
        }
        Ok(())
    }
}

impl Subquery {
    pub fn outputs(&self) -> Vec<ColumnId> {
        self.relation.columns.iter().copied().collect()
    }

    pub fn join(self, planner: &mut Planner<'_>, relation: &mut Relation) -> Planned<()> {
        let Self { relation: inner, kind, conditions, span } = self;
        let is_known = |column| [&*relation, &inner].iter().any(|side| side.provides(column, &planner.columns));
        if !conditions.iter().flat_map(Expr::columns).all(|column| column == ColumnId::NOW || is_known(column)) {
            return Err(Mistake::unsupported(span, "a subquery that refers to a query two levels out"));
        }
        let sides = Box::new((Tree::Leaf(std::mem::take(relation)), Tree::Leaf(inner)));
        let request = JoinRequest { kind, conditions, as_of: None, label: planner.label("subquery-join"), span };
        *relation = Tree::Join(sides, request).build(planner)?;
        Ok(())
    }
}

fn plan<'s, 'a>(
    planner: &mut Planner<'a>,
    outer: &'s Scope,
    query: &'a ast::Query,
) -> Planned<(Selected, Correlation<'s>)> {
    let mut correlation = Correlation { outer, conditions: Vec::new(), is_global_aggregate: false };
    let label = planner.label("subquery");
    let selected =
        queries::with_label(planner, label, |planner| queries::plan_nested(planner, query, Some(&mut correlation)))?;
    Ok((selected, correlation))
}

fn only_output(planner: &Planner<'_>, selected: &Selected, span: Span) -> Planned<Expr> {
    match selected.outputs[..] {
        [(_, column)] => Ok(planner.columns.expr(column)),
        _ => Err(Mistake::at(span, format!("this subquery must give one column, not {}", selected.outputs.len()))),
    }
}

/// Binds a conjunct that is `[NOT] EXISTS (…)` or `x [NOT] IN (SELECT …)`. Returns `None` for any other.
pub fn bind_test<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    conjunct: &'a ast::Expr,
) -> Planned<Option<Vec<Subquery>>> {
    let mut is_negated = false;
    let mut syntax = conjunct;
    let (query, wanted) = loop {
        match syntax {
            ast::Expr::Nested(inner) => syntax = inner,
            ast::Expr::UnaryOp { op: ast::UnaryOperator::Not, expr } => {
                is_negated ^= true;
                syntax = expr;
            }
            ast::Expr::Exists { subquery, negated } => {
                is_negated ^= negated;
                break (subquery, None);
            }
            ast::Expr::In { expr, target: ast::InTarget::Subquery(subquery), negated, global: false } => {
                is_negated ^= negated;
                break (subquery, Some(binder.bind(planner, expr)?));
            }
            _ => return Ok(None),
        }
    };
    let span = syntax.span();
    let (selected, Correlation { mut conditions, is_global_aggregate, .. }) = plan(planner, binder.scope, query)?;
    if is_global_aggregate {
        return Err(Mistake::at(
            span,
            "this subquery always gives one row; compare with its value, as in x = (SELECT max(y) …)",
        ));
    }
    let kind = if is_negated { JoinKind::Anti } else { JoinKind::Semi };
    let mut null_check = None;
    if let Some(wanted) = wanted {
        let output = only_output(planner, &selected, span)?;
        let mut is_equal = placed(typing::compare(planner, Comparison::Equal, wanted.clone(), output), syntax)?;
        // NOT IN is not true if either side is NULL, so such a pair counts as a match too.
        if is_negated && conditions.is_empty() {
            null_check = Some(plan_null_check(planner, binder.scope, query, wanted, span)?);
        } else if is_negated {
            is_equal =
                Expr::condition(Op::Same, vec![is_equal, Expr::literal(Value::Bool(false), Type::Boolean)]).negated();
        }
        conditions.push(is_equal);
    }
    Ok(Some([Subquery { relation: selected.relation, kind, conditions, span }].into_iter().chain(null_check).collect()))
}

/// The pairs of NOT IN that have a NULL, as a join of their own. That leaves the main join a key, and this one has at
/// most two rows on its right.
fn plan_null_check<'a>(
    planner: &mut Planner<'a>,
    outer: &Scope,
    query: &'a ast::Query,
    wanted: Expr,
    span: Span,
) -> Planned<Subquery> {
    let (selected, _) = plan(planner, outer, query)?;
    let is_null = only_output(planner, &selected, span)?.null_test();
    let mut relation = selected.relation;
    ranks::settle(planner, &mut relation)?;
    let is_null = planner.materialize(&mut relation, is_null);
    group_by::plan(planner, &mut relation, vec![is_null], Vec::new(), "subquery-nulls");
    let conditions = vec![Expr::condition(Op::Or, vec![planner.columns.expr(is_null), wanted.null_test()])];
    Ok(Subquery { relation, kind: JoinKind::Anti, conditions, span })
}

pub fn bind_scalar<'a>(binder: &mut Binder<'_, 'a>, planner: &mut Planner<'a>, query: &'a ast::Query) -> Planned<Expr> {
    let span = query.span();
    if binder.subqueries.is_none() {
        return Err(Mistake::unsupported(span, &format!("a subquery in {}", binder.clause)));
    }
    let (mut selected, Correlation { conditions, is_global_aggregate, .. }) = plan(planner, binder.scope, query)?;
    let mut value = only_output(planner, &selected, span)?;
    let equalities = conditions.iter().filter(|condition| matches!(condition.op, Op::Compare(Comparison::Equal)));
    let is_outer =
        |expr: &Expr| expr.columns().iter().all(|&column| !selected.relation.provides(column, &planner.columns));
    let pairs = equalities.flat_map(|condition| [[0, 1], [1, 0]].map(|order| order.map(|at| &condition.args[at])));
    let fixed: Vec<_> = pairs.filter(|[_, other]| is_outer(other)).filter_map(|[own, _]| own.as_column()).collect();
    if !selected.relation.keys.iter().any(|key| key.iter().all(|column| fixed.contains(column))) {
        return Err(Mistake::at(
            span,
            "this subquery could give several rows; use an aggregate such as max, or a join",
        ));
    }
    // An aggregate of no rows has a value too, such as a count of 0, and the join then finds no row.
    let empty = is_global_aggregate.then(|| selected.relation.row_for_no_input(&planner.columns)).flatten();
    if let Some(empty) = empty.map(|row| row[selected.outputs[0].1].clone()).filter(|empty| !empty.is_null()) {
        if selected.relation.branches[0].steps.iter().any(|step| matches!(step, Step::Filter(_))) {
            return Err(Mistake::unsupported(span, "HAVING in a subquery that counts"));
        }
        let marker = planner.compute(&mut selected.relation, Expr::literal(Value::Bool(true), Type::Boolean));
        let branches = vec![(planner.columns.expr(marker).null_test(), Expr::literal(empty, value.kind.clone()))];
        value = typing::case(planner, branches, value).map_err(|why| Mistake::at(span, why))?;
    }
    binder.subqueries.get_or_insert_default().push(Subquery {
        relation: selected.relation,
        kind: JoinKind::Left,
        conditions,
        span,
    });
    Ok(value)
}
