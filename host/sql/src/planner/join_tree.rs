//! Holds a FROM clause's joins until the WHERE clause has been pushed into them, since that clause may have their keys
//! and their time bounds.

use super::joins::{self, JoinRequest};
use super::{Planner, ranks};
use crate::expression::{ColumnId, Expr};
use crate::mistake::Planned;
use crate::plan::{JoinKind, Relation, Step};

pub enum Tree {
    Leaf(Relation),
    Join(Box<(Tree, Tree)>, JoinRequest),
    /// Steps that follow a join, such as UNNEST or a filter that cannot move into it.
    Steps(Box<Tree>, Vec<Step>),
}

impl Tree {
    pub fn provides(&self, column: ColumnId, planner: &Planner<'_>) -> bool {
        match self {
            Self::Leaf(relation) => relation.provides(column, &planner.columns),
            Self::Join(sides, _) => sides.0.provides(column, planner) || sides.1.provides(column, planner),
            Self::Steps(tree, steps) => {
                steps.iter().any(|step| step.outputs().contains(&column)) || tree.provides(column, planner)
            }
        }
    }

    fn covers(&self, condition: &Expr, planner: &Planner<'_>) -> bool {
        condition.columns().into_iter().all(|column| self.provides(column, planner))
    }

    /// Applies one conjunct of a filter, as early as its meaning allows.
    pub fn filter(&mut self, condition: Expr, planner: &Planner<'_>) {
        match self {
            Self::Leaf(relation) => ranks::filter(relation, condition),
            Self::Steps(tree, _) if tree.covers(&condition, planner) => tree.filter(condition, planner),
            Self::Steps(_, steps) => steps.push(Step::Filter(condition)),
            Self::Join(sides, join) => match join.kind {
                JoinKind::Inner | JoinKind::Left if sides.0.covers(&condition, planner) => {
                    sides.0.filter(condition, planner)
                }
                JoinKind::Inner | JoinKind::Right if join.as_of.is_none() && sides.1.covers(&condition, planner) => {
                    sides.1.filter(condition, planner);
                }
                JoinKind::Inner => join.conditions.push(condition),
                _ => self.add_step(Step::Filter(condition)),
            },
        }
    }

    pub fn add_step(&mut self, step: Step) {
        match self {
            Self::Steps(_, steps) => steps.push(step),
            _ => *self = Self::Steps(Box::new(std::mem::replace(self, Self::Leaf(Relation::default()))), vec![step]),
        }
    }

    pub fn build(self, planner: &mut Planner<'_>) -> Planned<Relation> {
        match self {
            Self::Leaf(relation) => Ok(relation),
            Self::Steps(tree, steps) => {
                let mut relation = tree.build(planner)?;
                for step in steps {
                    if let Step::Unnest(unnest) = &step {
                        ranks::settle(planner, &mut relation)?;
                        relation.keys.iter_mut().for_each(|key| key.push(unnest.ordinal));
                    }
                    relation.push(step);
                }
                Ok(relation)
            }
            Self::Join(sides, mut join) => {
                let mut sides = [sides.0, sides.1];
                for condition in std::mem::take(&mut join.conditions) {
                    // Filtering a versioned table first would make an older version seem current.
                    let may_filter =
                        |side: usize| !join.kind.keeps_unmatched(side) && (side == 0 || join.as_of.is_none());
                    match (0..2).find(|&side| may_filter(side) && sides[side].covers(&condition, planner)) {
                        Some(side) => sides[side].filter(condition, planner),
                        None => join.conditions.push(condition),
                    }
                }
                let [left, right] = sides;
                let sides = [left.build(planner)?, right.build(planner)?];
                joins::plan(planner, sides, join)
            }
        }
    }
}
