//! The columns of a query: each one's type, and where its values come from.

use std::ops::Index;

use crate::expression::{ColumnId, Expr, Op};
use crate::table::{Likeness, Role};
use crate::value::{Type, json};

/// A longer lineage is replaced by its hash, since each level of a query could otherwise double it.
const LINEAGE_BYTES_MAX: usize = 200;

pub struct Columns(Vec<ColumnInfo>);

pub struct ColumnInfo {
    /// For messages and plans.
    pub name: String,
    has_alias: bool,
    pub kind: Type,
    /// Says how the value derives from the tables' fields. It mentions no alias, so it survives renames.
    pub lineage: String,
    /// For a nested field, the table's column that holds it. Otherwise the column itself.
    pub root: ColumnId,
    /// Set if a scan reads the column.
    pub field: Option<ScanField>,
    /// Set if the column passes on inferred text that holds numbers or dates.
    pub likeness: Option<Likeness>,
}

#[derive(Clone)]
pub struct ScanField {
    /// An index into the query's tables.
    pub table: usize,
    /// How many earlier uses of that table the enclosing join has. This tells the sides of a self-join apart.
    pub earlier_uses: usize,
    pub path: Vec<String>,
    pub role: Role,
    pub is_declared: bool,
    pub is_stated: bool,
    /// Whether no value was seen to infer a type from. Only `*` may then read the column.
    pub is_untyped: bool,
    pub doubt: Option<String>,
}

impl Index<ColumnId> for Columns {
    type Output = ColumnInfo;

    fn index(&self, column: ColumnId) -> &ColumnInfo {
        &self.0[column.0 as usize]
    }
}

impl Columns {
    pub fn new() -> Self {
        let mut columns = Self(Vec::new());
        columns.add("PROCTIME()", Type::Timestamp, "PROCTIME()".into());
        columns
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn add(&mut self, name: &str, kind: Type, lineage: String) -> ColumnId {
        let id = ColumnId(self.0.len() as u32);
        let lineage = if lineage.len() > LINEAGE_BYTES_MAX { digest(&lineage) } else { lineage };
        self.0.push(ColumnInfo {
            name: name.into(),
            has_alias: false,
            kind,
            lineage,
            root: id,
            field: None,
            likeness: None,
        });
        id
    }

    pub fn add_field(&mut self, stream: &str, kind: Type, field: ScanField, root: Option<ColumnId>) -> ColumnId {
        let id = self.add(
            &field.path.join("."),
            kind.clone(),
            format!("{stream}#{}{:?}{}", field.earlier_uses, field.path, family(&kind)),
        );
        let column = &mut self.0[id.0 as usize];
        column.root = root.unwrap_or(id);
        column.field = Some(field);
        id
    }

    pub fn set_likeness(&mut self, column: ColumnId, likeness: Option<Likeness>) {
        self.0[column.0 as usize].likeness = likeness;
    }

    /// The column that reads this path below `root`, if there is one yet.
    pub fn find_field(&self, root: ColumnId, path: &[String]) -> Option<ColumnId> {
        let is_it =
            |column: &ColumnInfo| column.root == root && column.field.as_ref().is_some_and(|it| it.path == path);
        self.0.iter().position(is_it).map(|index| ColumnId(index as u32))
    }

    /// Lets a computed column be shown under its first alias.
    pub fn suggest_name(&mut self, column: ColumnId, name: &str) {
        let column = &mut self.0[column.0 as usize];
        if column.field.is_none() && !std::mem::replace(&mut column.has_alias, true) {
            column.name = name.into();
        }
    }

    pub fn expr(&self, column: ColumnId) -> Expr {
        Expr { op: Op::Column(column), args: Vec::new(), kind: self[column].kind.clone() }
    }

    pub fn lineages(&self, columns: &[ColumnId]) -> String {
        columns.iter().map(|&column| &*self[column].lineage).collect::<Vec<_>>().join(", ")
    }

    /// How `state erase` names a column of a key. `id` alone would not tell users from products.
    pub fn key_name(&self, column: ColumnId) -> String {
        let ColumnInfo { name, lineage, .. } = &self[column];
        // A field's lineage starts with its table.
        let table = lineage.split_once('#').map_or(&**lineage, |(table, _)| table);
        if name.eq_ignore_ascii_case("id") { format!("{table}.{name}") } else { name.clone() }
    }

    pub fn names(&self, columns: &[ColumnId]) -> String {
        columns.iter().map(|&column| &*self[column].name).collect::<Vec<_>>().join(", ")
    }

    /// The expression in terms of the tables' fields. State layouts hash this text, so it must never change.
    pub fn lineage_of(&self, expr: &Expr) -> String {
        write(expr, &|column| self[column].lineage.clone())
    }

    /// The expression as a user would recognise it.
    pub fn show(&self, expr: &Expr) -> String {
        write(expr, &|column| self[column].name.clone())
    }
}

/// Types that are stored alike count as one, so that a `schema` can later declare what was inferred.
fn family(kind: &Type) -> String {
    match kind {
        _ if kind.is_exact() => "NUMBER".into(),
        _ if kind.is_nested() => "JSON".into(),
        _ => kind.to_string(),
    }
}

pub fn digest(text: &str) -> String {
    format!("{:032x}", xxhash_rust::xxh3::xxh3_128(text.as_bytes()))
}

fn write(expr: &Expr, column: &dyn Fn(ColumnId) -> String) -> String {
    use crate::expression::Comparison::*;
    use crate::value::arithmetic::Operator::*;
    let args: Vec<_> = expr.args.iter().map(|arg| write(arg, column)).collect();
    let infix = |operator: &str| format!("({})", args.join(&format!(" {operator} ")));
    let call = |name: &str| format!("{name}({})", args.join(", "));
    let literal = |value, kind| {
        let mut text = Vec::new();
        json::write(value, kind, &mut text);
        String::from_utf8_lossy(&text).into_owned()
    };
    match &expr.op {
        Op::Column(id) => column(*id),
        Op::Literal(value) => literal(value, &expr.kind),
        Op::And => infix("AND"),
        Op::Or => infix("OR"),
        Op::Not
            if let Some(tested) =
                args[0].strip_suffix(" IS NULL)").filter(|_| matches!(expr.args[0].op, Op::IsNull)) =>
        {
            format!("{tested} IS NOT NULL)")
        }
        Op::Not => format!("NOT {}", args[0]),
        Op::IsNull => format!("({} IS NULL)", args[0]),
        Op::Compare(Equal) => infix("="),
        Op::Compare(Unequal) => infix("<>"),
        Op::Compare(Less) => infix("<"),
        Op::Compare(AtMost) => infix("<="),
        Op::Compare(Greater) => infix(">"),
        Op::Compare(AtLeast) => infix(">="),
        Op::Same => infix("IS NOT DISTINCT FROM"),
        Op::In { values, has_null } => {
            let values = values.iter().map(|value| literal(value, &expr.args[0].kind));
            let values: Vec<_> = values.chain(has_null.then(|| "null".into())).collect();
            format!("({} IN ({}))", args[0], values.join(", "))
        }
        Op::Arithmetic(Add, _) => infix("+"),
        Op::Arithmetic(Subtract, _) => infix("-"),
        Op::Arithmetic(Multiply, _) => infix("*"),
        Op::Arithmetic(Divide, _) if expr.kind == Type::BigInt => infix("DIV"),
        Op::Arithmetic(Divide, _) => infix("/"),
        Op::Arithmetic(Remainder, _) => infix("%"),
        Op::Cast { is_try, .. } => format!("{}CAST({} AS {})", if *is_try { "TRY_" } else { "" }, args[0], expr.kind),
        Op::Case => call("CASE"),
        Op::Coalesce => call("COALESCE"),
        Op::Element(_) => format!("{}[{}]", args[0], args[1]),
        Op::Call { name, .. } => call(name),
    }
}
