//! Plans a FROM clause: its tables, their aliases, and the conditions that join them.

use sqlparser::ast::{self, Ident, JoinConstraint, JoinOperator, Spanned, TableFactor};

use super::calls::Call;
use super::expressions::Binder;
use super::join_tree::Tree;
use super::joins::JoinRequest;
use super::scope::{Entry, Scope};
use super::unnest::{self, as_unnest};
use super::{Planner, queries, refuse_present, tables, typing, window_functions};
use crate::expression::Comparison;
use crate::mistake::{Mistake, Planned, Remedy};
use crate::plan::{JoinKind, Step};

pub fn plan<'a>(planner: &mut Planner<'a>, from: &'a [ast::TableWithJoins]) -> Planned<(Tree, Scope)> {
    let is_outermost_join = planner.joined.is_none() && (from.len() > 1 || !from[0].joins.is_empty());
    if is_outermost_join {
        planner.joined = Some(Vec::new());
    }
    let mut joined = with_joins(planner, &from[0])?;
    for table in &from[1..] {
        if as_unnest(&table.relation).is_some() {
            joined = join(planner, joined, &table.relation, JoinKind::Inner, &JoinConstraint::None)?;
            joined = add_joins(planner, joined, &table.joins)?;
        } else {
            let right = with_joins(planner, table)?;
            joined = combine(planner, joined, right, &table.relation, JoinKind::Inner, &JoinConstraint::None)?;
        }
    }
    planner.joined.take_if(|_| is_outermost_join);
    Ok(joined)
}

fn with_joins<'a>(planner: &mut Planner<'a>, table: &'a ast::TableWithJoins) -> Planned<(Tree, Scope)> {
    let span = || table.relation.span();
    match version_of(&table.relation) {
        None => {}
        Some(ast::TableVersion::ForSystemTimeAsOf(_)) => {
            return Err(Mistake::at(span(), "FOR SYSTEM_TIME AS OF belongs on the table after JOIN"));
        }
        Some(version) => return Err(Mistake::unsupported(span(), version.to_string().trim())),
    }
    let first = factor(planner, &table.relation)?;
    add_joins(planner, first, &table.joins)
}

fn add_joins<'a>(
    planner: &mut Planner<'a>,
    mut joined: (Tree, Scope),
    joins: &'a [ast::Join],
) -> Planned<(Tree, Scope)> {
    for syntax @ ast::Join { relation, global, join_operator } in joins {
        use JoinOperator::*;
        let (kind, constraint) = match join_operator {
            _ if *global => return Err(Mistake::unsupported(relation.span(), "GLOBAL JOIN")),
            Join(constraint) | Inner(constraint) | CrossJoin(constraint) => (JoinKind::Inner, constraint),
            Left(constraint) | LeftOuter(constraint) => (JoinKind::Left, constraint),
            Right(constraint) | RightOuter(constraint) => (JoinKind::Right, constraint),
            FullOuter(constraint) => (JoinKind::Full, constraint),
            _ => {
                let written = syntax.to_string();
                let construct = written.split(&relation.to_string()).next().unwrap_or_default().trim();
                return Err(Mistake::unsupported(relation.span(), construct));
            }
        };
        if *constraint == JoinConstraint::None
            && !matches!(join_operator, CrossJoin(_))
            && as_unnest(relation).is_none()
        {
            return Err(Mistake::at(
                relation.span(),
                "this JOIN has no ON or USING; to pair all rows, write CROSS JOIN",
            ));
        }
        joined = join(planner, joined, relation, kind, constraint)?;
    }
    Ok(joined)
}

fn join<'a>(
    planner: &mut Planner<'a>,
    left: (Tree, Scope),
    right: &'a TableFactor,
    kind: JoinKind,
    constraint: &'a JoinConstraint,
) -> Planned<(Tree, Scope)> {
    if let Some(syntax) = as_unnest(right) {
        return unnest::plan(planner, left, syntax, kind, constraint);
    }
    let planned = factor(planner, right)?;
    combine(planner, left, planned, right, kind, constraint)
}

fn combine<'a>(
    planner: &mut Planner<'a>,
    (left, mut scope): (Tree, Scope),
    (right, right_scope): (Tree, Scope),
    syntax: &'a TableFactor,
    kind: JoinKind,
    constraint: &'a JoinConstraint,
) -> Planned<(Tree, Scope)> {
    let span = syntax.span();
    let name = right_scope.entries.last().and_then(|entry| entry.table.clone());
    if let Some(name) =
        name.as_ref().filter(|name| scope.entries.iter().any(|entry| entry.table.as_ref() == Some(name)))
    {
        return Err(Mistake::at(
            span,
            format!("two tables are called `{name}` here; give one of them an alias with AS"),
        ));
    }
    let as_of = match version_of(syntax) {
        None => None,
        Some(ast::TableVersion::ForSystemTimeAsOf(time)) => {
            Some(Binder::new(&scope, "FOR SYSTEM_TIME").bind(planner, time)?)
        }
        Some(version) => return Err(Mistake::unsupported(span, version.to_string().trim())),
    };
    let shared: Vec<Ident> = match constraint {
        JoinConstraint::On(_) | JoinConstraint::None => Vec::new(),
        JoinConstraint::Using(names) => names.iter().map(|name| single_name(name).cloned()).collect::<Planned<_>>()?,
        JoinConstraint::Natural if scope.is_partial || right_scope.is_partial => {
            return Err(Mistake::at(span, "NATURAL JOIN needs all columns of both tables; use USING")
                .with_remedy(Remedy::Sample));
        }
        JoinConstraint::Natural => {
            let shared = scope.visible().filter(|entry| right_scope.visible().any(|other| other.name == entry.name));
            shared.map(|entry| Ident::with_span(span, &entry.name)).collect()
        }
        JoinConstraint::UsingAlias(..) => return Err(Mistake::unsupported(span, "an alias after USING")),
    };
    let mut pairs = Vec::new();
    for name in shared {
        let find = |scope: &Scope| {
            let parts = std::slice::from_ref(&name);
            let (column, _) = scope.resolve(parts)?.ok_or_else(|| scope.unknown(parts).with_remedy(Remedy::Sample))?;
            tables::typed_column(planner, column, name.span)
        };
        pairs.push((find(&scope)?, find(&right_scope)?, name));
    }
    scope.append(right_scope);
    let mut conditions = match constraint {
        JoinConstraint::On(condition) => Binder::new(&scope, "ON").condition(planner, condition)?.conjuncts(),
        _ => Vec::new(),
    };
    let mut merging_steps = Vec::new();
    for (index, (left, right, name)) in pairs.into_iter().enumerate() {
        let mistake = |why| Mistake::at(name.span, why);
        conditions.push(typing::compare(planner, Comparison::Equal, left.clone(), right.clone()).map_err(mistake)?);
        let sides = [&left, &right].map(|side| side.as_column().expect("it was found by name"));
        let column = match kind {
            JoinKind::Right => sides[1],
            JoinKind::Full => {
                let either = typing::coalesce(planner, vec![left, right]).map_err(mistake)?;
                let column = planner.columns.add(&name.value, either.kind.clone(), planner.columns.lineage_of(&either));
                merging_steps.push(Step::Compute(column, either));
                column
            }
            _ => sides[0],
        };
        let name = scope
            .visible()
            .find(|entry| entry.column == sides[0])
            .map_or(name.value.clone(), |entry| entry.name.clone());
        scope
            .entries
            .iter_mut()
            .filter(|entry| sides.contains(&entry.column))
            .for_each(|entry| entry.is_shadowed = true);
        scope.entries.insert(index, Entry { table: None, name, column, is_shadowed: false });
    }
    let label = planner.label(&name.map_or("join".into(), |name| format!("join-{name}")));
    let mut tree = Tree::Join(Box::new((left, right)), JoinRequest { kind, conditions, as_of, label, span });
    merging_steps.into_iter().for_each(|step| tree.add_step(step));
    Ok((tree, scope))
}

fn version_of(factor: &TableFactor) -> Option<&ast::TableVersion> {
    if let TableFactor::Table { version, .. } = factor { version.as_ref() } else { None }
}

fn single_name(name: &ast::ObjectName) -> Planned<&Ident> {
    match &name.0[..] {
        [ast::ObjectNamePart::Identifier(name)] => Ok(name),
        _ => Err(Mistake::at(name.span(), format!("`{name}` must be a plain name here"))),
    }
}

fn factor<'a>(planner: &mut Planner<'a>, syntax: &'a TableFactor) -> Planned<(Tree, Scope)> {
    let alias_name = |alias: &'a Option<ast::TableAlias>| alias.as_ref().map(|alias| &alias.name);
    let ((relation, scope), alias) = match syntax {
        _ if as_unnest(syntax).is_some() => {
            return Err(Mistake::at(
                syntax.span(),
                "UNNEST must follow a table, as in FROM t CROSS JOIN UNNEST(t.items) AS u(item)",
            ));
        }
        TableFactor::Table {
            name,
            alias,
            args,
            with_hints,
            version: _,
            with_ordinality,
            partitions,
            json_path,
            sample,
            index_directives,
            inheritance,
        } => {
            let has_hints =
                !with_hints.is_empty() || !index_directives.is_empty() || inheritance.is_some() || json_path.is_some();
            refuse_present(
                || name.span(),
                [
                    (*with_ordinality, "WITH ORDINALITY on a table"),
                    (sample.is_some(), "TABLESAMPLE"),
                    (!partitions.is_empty(), "PARTITION after a table"),
                    (has_hints, "a table hint"),
                    (args.as_ref().is_some_and(|args| args.settings.is_some()), "SETTINGS"),
                ],
            )?;
            match args {
                Some(args) => {
                    (window_functions::plan_table_function(planner, &Call::of_table(name, &args.args)?)?, alias)
                }
                None => {
                    let parts: Vec<_> = name.0.iter().filter_map(|part| part.as_ident().cloned()).collect();
                    (tables::plan(planner, &parts, alias_name(alias))?, alias)
                }
            }
        }
        TableFactor::Derived { lateral, subquery, alias, sample } => {
            refuse_present(|| syntax.span(), [(*lateral, "a LATERAL subquery"), (sample.is_some(), "TABLESAMPLE")])?;
            (queries::plan_derived(planner, subquery, alias_name(alias))?, alias)
        }
        TableFactor::TableFunction { expr: ast::Expr::Function(function), alias } => {
            (window_functions::plan_table_function(planner, &Call::read(function)?)?, alias)
        }
        TableFactor::TableFunction { expr, .. } => return Err(window_functions::not_a_table_function(expr)),
        TableFactor::NestedJoin { table_with_joins, alias: None } => return with_joins(planner, table_with_joins),
        TableFactor::Function { .. } => return Err(Mistake::unsupported(syntax.span(), "LATERAL TABLE")),
        _ => {
            let construct = format!("`{}`", tidemill_core::error::excerpt(syntax.to_string().as_bytes(), 60));
            return Err(Mistake::unsupported(syntax.span(), &construct));
        }
    };
    Ok((Tree::Leaf(relation), aliased(scope, alias.as_ref())?))
}

/// Applies `AS name` or `AS name(columns)`.
pub fn aliased(mut scope: Scope, alias: Option<&ast::TableAlias>) -> Planned<Scope> {
    let Some(ast::TableAlias { explicit: _, name, columns, at }) = alias else { return Ok(scope) };
    let has_types = columns.iter().any(|column| column.data_type.is_some());
    refuse_present(|| name.span, [(at.is_some(), "AT after an alias"), (has_types, "a type in an alias")])?;
    if !columns.is_empty() && (columns.len() != scope.entries.len() || scope.is_partial) {
        let why = format!("`{}` names {} columns, but there are {}", name.value, columns.len(), scope.entries.len());
        return Err(Mistake::at(name.span, why).with_remedy(Remedy::Sample));
    }
    for (index, entry) in scope.entries.iter_mut().enumerate() {
        entry.table = Some(name.value.clone());
        if let Some(column) = columns.get(index) {
            entry.name = column.name.value.clone();
        }
    }
    Ok(scope)
}
