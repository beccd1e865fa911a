//! Binds the items of a SELECT list, names them, and finds the item that a GROUP BY or ORDER BY key refers to.

use sqlparser::ast::{self, SelectItem, Spanned};
use sqlparser::tokenizer::Span;

use super::expressions::{Binder, member, read_from};
use super::scope::{Scope, matching};
use super::{Planner, literals, refuse_present, tables};
use crate::expression::Expr;
use crate::mistake::{Mistake, Planned, Remedy};
use crate::value::Type;

/// Reads a number that stands for one of `count` columns, as in `GROUP BY 1`.
pub fn position(syntax: &ast::Expr, count: usize) -> Planned<Option<usize>> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::Number(digits, _), span }) = syntax else {
        return Ok(None);
    };
    match digits.parse::<usize>() {
        Ok(number) if (1..=count).contains(&number) => Ok(Some(number - 1)),
        _ => Err(Mistake::at(
            *span,
            format!("{digits} is not the number of a column in the SELECT list; name the column"),
        )),
    }
}

/// Refuses a key that is text in quotes. It would have no effect, and was surely meant as a column.
pub fn refuse_text(key: &ast::Expr, clause: &str) -> Planned<()> {
    let ast::Expr::Value(ast::ValueWithSpan { value: ast::Value::SingleQuotedString(_), span }) = key else {
        return Ok(());
    };
    Err(Mistake::at(*span, format!("this {clause} key is constant text; write a column's name bare, or in backticks")))
}

/// The output that an ORDER BY key names, by its number or its name.
pub fn output_named<T>(syntax: &ast::Expr, outputs: &[(String, T)]) -> Planned<Option<usize>> {
    let ast::Expr::Identifier(name) = syntax else { return position(syntax, outputs.len()) };
    let found = matching(outputs.iter(), &name.value, |(name, _)| name);
    Ok(found
        .first()
        .and_then(|found| outputs.iter().position(|output| std::ptr::eq(output, *found)))
        .filter(|_| found.len() == 1))
}

pub fn bind_order_key<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    key: &'a ast::Expr,
    items: &[(String, Expr)],
) -> Planned<Expr> {
    output_named(key, items)?.map_or_else(|| binder.bind(planner, key), |index| Ok(items[index].1.clone()))
}

pub fn bind_item<'a>(
    binder: &mut Binder<'_, 'a>,
    planner: &mut Planner<'a>,
    item: &'a SelectItem,
    items: &mut Vec<(String, Expr)>,
) -> Planned<()> {
    let (table, options) = match item {
        SelectItem::ExprWithAlias { expr, alias } => {
            items.push((alias.value.clone(), binder.bind(planner, expr)?));
            return Ok(());
        }
        SelectItem::UnnamedExpr(syntax) => {
            let expr = binder.bind(planner, syntax)?;
            items.push((default_name(binder.scope, syntax), expr));
            return Ok(());
        }
        SelectItem::Wildcard(options) => (None, options),
        SelectItem::QualifiedWildcard(ast::SelectItemQualifiedWildcardKind::ObjectName(name), options) => {
            (Some(name), options)
        }
        _ => return Err(Mistake::unsupported(item.span(), &format!("`{item}`"))),
    };
    let ast::WildcardAdditionalOptions {
        wildcard_token,
        opt_ilike,
        opt_exclude,
        opt_except,
        opt_replace,
        opt_rename,
        opt_alias,
    } = options;
    let span = wildcard_token.0.span;
    let has_others = opt_ilike.is_some()
        || opt_exclude.is_some()
        || opt_replace.is_some()
        || opt_rename.is_some()
        || opt_alias.is_some();
    refuse_present(|| span, [(has_others, "this option after *")])?;
    if binder.scope.is_partial {
        return Err(Mistake::at(span, "* needs all of the table's columns; list those that are wanted")
            .with_remedy(Remedy::Sample));
    }
    let mut all = expand_star(planner, binder.scope, table, span)?;
    for name in
        opt_except.iter().flat_map(|except| [&except.first_element].into_iter().chain(&except.additional_elements))
    {
        let index = output_named(&ast::Expr::Identifier(name.clone()), &all)?;
        all.remove(index.ok_or_else(|| binder.scope.unknown(std::slice::from_ref(name)))?);
    }
    planner.count_expression_nodes(all.len())?;
    binder.places.extend(all.iter().filter_map(|(_, expr)| Some((expr.as_column()?, span))));
    items.extend(all);
    Ok(())
}

/// The columns of all tables, of one table, or the fields of one ROW.
fn expand_star(
    planner: &mut Planner<'_>,
    scope: &Scope,
    qualifier: Option<&ast::ObjectName>,
    span: Span,
) -> Planned<Vec<(String, Expr)>> {
    let parts: Vec<_> = qualifier.iter().flat_map(|name| &name.0).filter_map(|part| part.as_ident().cloned()).collect();
    let entries = match &parts[..] {
        [] => scope.visible().collect(),
        [table] => scope.of_table(table),
        _ => Vec::new(),
    };
    if parts.is_empty() || !entries.is_empty() {
        return Ok(entries.into_iter().map(|entry| (entry.name.clone(), planner.columns.expr(entry.column))).collect());
    }
    let (column, used) = scope.resolve(&parts)?.ok_or_else(|| scope.unknown(&parts))?;
    let row = parts[used..].iter().try_fold(planner.columns.expr(column), |row, part| member(planner, row, part))?;
    let Type::Row(fields) = &row.kind else { return Err(Mistake::at(span, "* must follow a table or a ROW")) };
    let field = |(name, kind): &(String, Type)| {
        let column = row.as_column().and_then(|parent| tables::nested_field(planner, parent, name, kind));
        let read = || read_from(row.clone(), literals::text(name), kind.clone());
        (name.clone(), column.map_or_else(read, |column| planner.columns.expr(column)))
    };
    Ok(fields.iter().map(field).collect())
}

/// A column keeps its name, as its table spells it. Any other expression is named by its text.
fn default_name(scope: &Scope, syntax: &ast::Expr) -> String {
    let parts = match syntax {
        ast::Expr::Identifier(name) => std::slice::from_ref(name),
        ast::Expr::CompoundIdentifier(parts) => parts,
        ast::Expr::CompoundFieldAccess { access_chain, .. }
            if let Some(ast::AccessExpr::Dot(ast::Expr::Identifier(name))) = access_chain.last() =>
        {
            return name.value.clone();
        }
        _ => return syntax.to_string(),
    };
    let last = &parts[parts.len() - 1].value;
    let column = scope.resolve(parts).ok().flatten().filter(|(_, used)| *used == parts.len()).map(|(column, _)| column);
    let entries: Vec<_> = scope.entries.iter().filter(|entry| Some(entry.column) == column).collect();
    let entry = matching(entries.iter().copied(), last, |entry| &entry.name).first().or(entries.first()).copied();
    entry.map_or(last, |entry| &entry.name).clone()
}
