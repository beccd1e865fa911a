//! Plans one SELECT, clause by clause.

use sqlparser::ast::{self, BinaryOperator, GroupByExpr, Ident, SelectItem};

use super::calls::Call;
use super::expressions::{Binder, operands};
use super::group_by::{self, Grouping};
use super::join_tree::Tree;
use super::scope::Scope;
use super::select_list::{bind_item, bind_order_key, position, refuse_text};
use super::subqueries::{self, Correlation};
use super::window_functions::{self, GroupWindow};
use super::{Planner, Selected, from, over, queries, ranks, refuse_present};
use crate::expression::{ColumnId, Expr};
use crate::mistake::{Mistake, Planned};
use crate::plan::{Relation, SortKey};

type Aliases<'a> = Vec<(&'a Ident, &'a ast::Expr)>;

/// Plans a SELECT, and the keys of the ORDER BY after it. `correlation` is given for a subquery in an expression.
pub fn plan<'a>(
    planner: &mut Planner<'a>,
    select: &'a ast::Select,
    order_by: &'a [ast::OrderByExpr],
    mut correlation: Option<&mut Correlation<'_>>,
) -> Planned<(Selected, Vec<SortKey>)> {
    let span = select.select_token.0.span;
    check_clauses(select)?;
    let (tree, scope) = from::plan(planner, &select.from)?;
    let mut relation = plan_where(planner, tree, &scope, select.selection.as_ref(), correlation.as_deref_mut())?;
    let aliased = |item: &'a SelectItem| {
        if let SelectItem::ExprWithAlias { expr, alias } = item { Some((alias, expr)) } else { None }
    };
    let aliases: Aliases<'a> = select.projection.iter().filter_map(aliased).collect();
    let (mut grouping, group_window) = plan_group_keys(planner, &mut relation, &scope, select, &aliases)?;

    let mut binder = Binder::new(&scope, "the SELECT list");
    binder.named_windows = &select.named_window;
    binder.group_window = group_window.as_ref();
    binder.aggregates = Some(Vec::new());
    binder.overs = Some(Vec::new());
    binder.subqueries = Some(Vec::new());
    let mut items = Vec::new();
    for item in &select.projection {
        bind_item(&mut binder, planner, item, &mut items)?;
    }
    binder.aliases = &aliases;
    let mut qualify =
        select.qualify.iter().map(|condition| binder.condition(planner, condition)).collect::<Planned<Vec<_>>>()?;
    let order = order_by
        .iter()
        .map(|key| Ok((bind_order_key(&mut binder, planner, &key.expr, &items)?, queries::sort_key(key)?)));
    let mut order = order.collect::<Planned<Vec<_>>>()?;
    let mut overs = binder.overs.take().unwrap_or_default();
    binder.clause = "HAVING";
    let mut having = Vec::new();
    let mut tests = Vec::new();
    for conjunct in select.having.iter().flat_map(|having| operands(having, &BinaryOperator::And)) {
        match subqueries::bind_test(&mut binder, planner, conjunct)? {
            Some(joins) => tests.extend(joins),
            None => having.push(binder.condition(planner, conjunct)?),
        }
    }
    let calls = binder.aggregates.take().unwrap_or_default();
    let mut scalars = binder.subqueries.take().unwrap_or_default();

    let is_group_by_all = matches!(select.group_by, GroupByExpr::All(_));
    let is_grouped = !calls.is_empty() || !grouping.columns().is_empty() || select.having.is_some() || is_group_by_all;
    if is_grouped {
        ranks::settle(planner, &mut relation)?;
        let mut others: Vec<_> = calls.iter().map(|call| call.output).collect();
        others.extend(
            overs
                .iter()
                .flat_map(over::PendingOver::outputs)
                .chain(scalars.iter().flat_map(subqueries::Subquery::outputs)),
        );
        others.extend(tests.iter().flat_map(subqueries::Subquery::outputs));
        for (_, expr) in items.iter().filter(|_| is_group_by_all) {
            if expr.as_literal().is_none() && expr.columns().iter().all(|column| !others.contains(column)) {
                grouping.add(planner, &mut relation, expr.clone());
            }
        }
        if let Some(correlation) = &mut correlation {
            correlation.group(planner, &mut relation, &mut grouping, span)?;
        }
        let subqueries = scalars.iter_mut().chain(&mut tests).flat_map(|subquery| &mut subquery.conditions);
        let exprs = items.iter_mut().map(|(_, expr)| expr).chain(order.iter_mut().map(|(expr, _)| expr));
        for expr in exprs
            .chain(&mut having)
            .chain(&mut qualify)
            .chain(overs.iter_mut().flat_map(|over| over.exprs_mut()))
            .chain(subqueries)
        {
            grouping.rewrite(planner, expr, &others, &binder.places)?;
        }
        group_by::plan(planner, &mut relation, grouping.columns(), calls, "aggregate");
    }
    for subquery in scalars.into_iter().chain(tests) {
        subquery.join(planner, &mut relation)?;
    }
    having.into_iter().for_each(|condition| ranks::filter(&mut relation, condition));
    let is_distinct = select.distinct == Some(ast::Distinct::Distinct);
    if correlation.is_some_and(|correlation| !correlation.conditions.is_empty()) && (is_distinct || !overs.is_empty()) {
        return Err(Mistake::unsupported(span, "DISTINCT or OVER in a subquery that refers to the enclosing query"));
    }
    over::plan(planner, &mut relation, overs)?;
    qualify.into_iter().flat_map(Expr::conjuncts).for_each(|condition| ranks::filter(&mut relation, condition));

    if is_distinct {
        ranks::settle(planner, &mut relation)?;
        let mut grouping = Grouping::default();
        for (_, expr) in &mut items {
            let column = grouping.add(planner, &mut relation, expr.clone());
            *expr = planner.columns.expr(column);
        }
        order
            .iter_mut()
            .try_for_each(|(expr, _)| grouping.rewrite(planner, expr, &grouping.columns(), &binder.places))?;
        group_by::plan(planner, &mut relation, grouping.columns(), Vec::new(), "distinct");
    }
    let outputs = items.into_iter().map(|(name, expr)| {
        let column = planner.materialize(&mut relation, expr);
        planner.columns.suggest_name(column, &name);
        (name, column)
    });
    let outputs = outputs.collect();
    let order = queries::sort_keys(planner, &mut relation, order, span)?;
    Ok((Selected { relation, outputs }, order))
}

/// Lists every part of a SELECT, so that a new one in the parser cannot be ignored by accident.
fn check_clauses(select: &ast::Select) -> Planned<()> {
    let ast::Select {
        select_token,
        optimizer_hints,
        distinct,
        select_modifiers,
        top,
        top_before_distinct: _,
        projection: _,
        exclude,
        into,
        from,
        lateral_views,
        prewhere,
        selection: _,
        connect_by,
        group_by,
        cluster_by,
        distribute_by,
        sort_by,
        having: _,
        named_window: _,
        qualify: _,
        window_before_qualify: _,
        value_table_mode,
        flavor,
    } = select;
    let (GroupByExpr::All(modifiers) | GroupByExpr::Expressions(_, modifiers)) = group_by;
    refuse_present(
        || select_token.0.span,
        [
            (!optimizer_hints.is_empty(), "a hint"),
            (matches!(distinct, Some(ast::Distinct::On(_))), "DISTINCT ON"),
            (select_modifiers.is_some() || value_table_mode.is_some(), "a modifier after SELECT"),
            (top.is_some(), "TOP"),
            (exclude.is_some(), "EXCLUDE"),
            (into.is_some(), "SELECT INTO"),
            (from.is_empty(), "a SELECT with no FROM"),
            (!lateral_views.is_empty(), "LATERAL VIEW"),
            (prewhere.is_some(), "PREWHERE"),
            (!connect_by.is_empty(), "CONNECT BY"),
            (!modifiers.is_empty(), "a modifier after GROUP BY"),
            (!cluster_by.is_empty(), "CLUSTER BY"),
            (!distribute_by.is_empty(), "DISTRIBUTE BY"),
            (!sort_by.is_empty(), "SORT BY"),
            (*flavor != ast::SelectFlavor::Standard, "FROM before SELECT"),
        ],
    )
}

fn plan_where<'a>(
    planner: &mut Planner<'a>,
    mut tree: Tree,
    scope: &Scope,
    selection: Option<&'a ast::Expr>,
    mut correlation: Option<&mut Correlation<'_>>,
) -> Planned<Relation> {
    let mut binder = Binder::new(scope, "WHERE");
    binder.outer = correlation.as_ref().map(|correlation| correlation.outer);
    binder.subqueries = Some(Vec::new());
    let mut tests = Vec::new();
    let mut conditions = Vec::new();
    for conjunct in selection.into_iter().flat_map(|selection| operands(selection, &BinaryOperator::And)) {
        match subqueries::bind_test(&mut binder, planner, conjunct)? {
            Some(joins) => tests.extend(joins),
            None => conditions.extend(binder.condition(planner, conjunct)?.conjuncts()),
        }
    }
    let scalars = binder.subqueries.take().unwrap_or_default();
    let subquery_columns: Vec<_> = scalars.iter().flat_map(subqueries::Subquery::outputs).collect();
    let mut after_joins = Vec::new();
    for condition in conditions {
        let mut foreign = condition.columns();
        foreign.retain(|&column| column != ColumnId::NOW && !tree.provides(column, planner));
        match &mut correlation {
            _ if foreign.is_empty() => tree.filter(condition, planner),
            Some(correlation) if foreign.iter().any(|column| !subquery_columns.contains(column)) => {
                correlation.conditions.push(condition)
            }
            _ => after_joins.push(condition),
        }
    }
    let mut relation = tree.build(planner)?;
    for subquery in scalars.into_iter().chain(tests) {
        subquery.join(planner, &mut relation)?;
    }
    after_joins.into_iter().for_each(|condition| ranks::filter(&mut relation, condition));
    Ok(relation)
}

fn plan_group_keys<'a>(
    planner: &mut Planner<'a>,
    relation: &mut Relation,
    scope: &Scope,
    select: &'a ast::Select,
    aliases: &Aliases<'a>,
) -> Planned<(Grouping, Option<GroupWindow>)> {
    let mut grouping = Grouping::default();
    let GroupByExpr::Expressions(keys, _) = &select.group_by else { return Ok((grouping, None)) };
    let mut binder = Binder::new(scope, "GROUP BY");
    binder.aliases = aliases;
    let mut window_call = None;
    for key in
        keys.iter().flat_map(|key| if let ast::Expr::Tuple(keys) = key { &keys[..] } else { std::slice::from_ref(key) })
    {
        if let ast::Expr::Function(function) = key
            && let call = Call::read(function)?
            && window_functions::is_window_function(&call.name)
            && window_call.is_none()
        {
            window_call = Some(call);
            continue;
        }
        refuse_text(key, "GROUP BY")?;
        let is_plain =
            |item: &SelectItem| matches!(item, SelectItem::UnnamedExpr(_) | SelectItem::ExprWithAlias { .. });
        let listed = select.projection.iter().take_while(|item| is_plain(item)).count();
        let key = match position(key, listed)?.map(|index| &select.projection[index]) {
            Some(SelectItem::UnnamedExpr(expr) | SelectItem::ExprWithAlias { expr, .. }) => expr,
            _ => key,
        };
        let expr = binder.bind(planner, key)?;
        grouping.add(planner, relation, expr);
    }
    let Some(call) = window_call else { return Ok((grouping, None)) };
    ranks::settle(planner, relation)?;
    let window = window_functions::plan_group_window(planner, relation, scope, &call, grouping.columns())?;
    for column in [window.start, window.end, window.time] {
        grouping.add(planner, relation, planner.columns.expr(column));
    }
    Ok((grouping, Some(window)))
}
