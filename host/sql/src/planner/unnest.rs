//! Plans UNNEST, which gives a row for each element of an array or a map.

use sqlparser::ast::{self, JoinConstraint, Spanned, TableFactor};
use sqlparser::tokenizer::Span;

use super::expressions::{Binder, read_from};
use super::from::aliased;
use super::join_tree::Tree;
use super::scope::Scope;
use super::{Planner, literals, typing};
use crate::mistake::{Mistake, Planned};
use crate::plan::{JoinKind, Step, Unnest};
use crate::value::json::{Reader, Spelling};
use crate::value::{Type, Value};

pub struct UnnestSyntax<'a> {
    span: Span,
    args: &'a [ast::FunctionArg],
    with_ordinality: bool,
    alias: Option<&'a ast::TableAlias>,
}

pub fn as_unnest(factor: &TableFactor) -> Option<UnnestSyntax<'_>> {
    let (name, args, with_ordinality, alias) = match factor {
        TableFactor::Table { name, args: Some(args), with_ordinality, alias, sample: None, with_hints, .. }
            if with_hints.is_empty() =>
        {
            (name, &args.args, with_ordinality, alias)
        }
        TableFactor::Function { name, args, with_ordinality, alias, .. } => (name, args, with_ordinality, alias),
        _ => return None,
    };
    let syntax = UnnestSyntax { span: name.span(), args, with_ordinality: *with_ordinality, alias: alias.as_ref() };
    name.to_string().eq_ignore_ascii_case("UNNEST").then_some(syntax)
}

pub fn plan<'a>(
    planner: &mut Planner<'a>,
    (mut tree, mut scope): (Tree, Scope),
    syntax: UnnestSyntax<'a>,
    kind: JoinKind,
    constraint: &'a JoinConstraint,
) -> Planned<(Tree, Scope)> {
    let mistake = |why: &str| Mistake::at(syntax.span, why);
    let [ast::FunctionArg::Unnamed(ast::FunctionArgExpr::Expr(container))] = syntax.args else {
        return Err(mistake("UNNEST takes one array or map"));
    };
    let container = Binder::new(&scope, "UNNEST").bind(planner, container)?;
    let (element_kind, is_map) = match &container.kind {
        Type::Array(kind) | Type::Map(kind) if **kind != Type::Null => {
            ((**kind).clone(), matches!(container.kind, Type::Map(_)))
        }
        Type::Array(_) | Type::Json => (Type::Json, false),
        _ => {
            return Err(mistake(&format!(
                "UNNEST takes an array or a map, not {}",
                typing::describe(planner, &container)
            )));
        }
    };
    let source = planner.columns.lineage_of(&container);
    let mut add = |name: &str, kind: &Type| planner.columns.add(name, kind.clone(), format!("{name} of {source}"));
    let name = is_map.then(|| add("key", &Type::String));
    let element = add("value", &element_kind);
    let ordinal = add("ordinality", &Type::BigInt);
    let reader = Reader::new(element_kind.clone(), Spelling::plain());
    let is_outer = kind == JoinKind::Left;
    tree.add_step(Step::Unnest(Box::new(Unnest { container, element, reader, name, ordinal, is_outer })));

    let mut named: Vec<_> = name.map(|column| ("key".to_string(), column)).into_iter().collect();
    let names_given = syntax.alias.map_or(0, |alias| alias.columns.len());
    match &element_kind {
        // A row's fields become columns, unless the alias names the row as a whole.
        Type::Row(fields) if !is_map && names_given != 1 + usize::from(syntax.with_ordinality) => {
            for (field, kind) in fields {
                let value = read_from(planner.columns.expr(element), literals::text(field), kind.clone());
                let column = planner.columns.add(field, value.kind.clone(), planner.columns.lineage_of(&value));
                tree.add_step(Step::Compute(column, value));
                named.push((field.clone(), column));
            }
        }
        _ => named
            .push((syntax.alias.filter(|_| !is_map).map_or("value".into(), |alias| alias.name.value.clone()), element)),
    }
    named.extend(syntax.with_ordinality.then(|| ("ordinality".into(), ordinal)));
    scope.append(aliased(Scope::of(None, named), syntax.alias)?);
    let condition = match constraint {
        JoinConstraint::None => None,
        JoinConstraint::On(condition) => Some(Binder::new(&scope, "ON").condition(planner, condition)?),
        _ => return Err(mistake("a join with UNNEST cannot have USING or NATURAL")),
    };
    match (kind, condition.filter(|condition| condition.as_literal() != Some(&Value::Bool(true)))) {
        (JoinKind::Inner, Some(condition)) => tree.add_step(Step::Filter(condition)),
        (JoinKind::Inner | JoinKind::Left, None) => {}
        _ => return Err(mistake("an outer join with UNNEST must be LEFT JOIN UNNEST(…) ON TRUE")),
    }
    Ok((tree, scope))
}
