//! Reads a struct whose fields come in the order that it declares them, as they nearly always do.
//!
//! It is shown to serde as a sequence, so each name is compared with one constant and not looked up.

use std::marker::PhantomData;

use serde::de::{Deserialize, DeserializeSeed, SeqAccess, Visitor};

use super::{Declined, Read};

pub(super) trait Members<'de> {
    /// Moves on to the value of the next member, if that has this name.
    fn enter(&mut self, name: &'static str) -> bool;

    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value>;
}

struct InOrder<'a, M> {
    members: &'a mut M,
    names: &'a mut &'static [&'static str],
}

/// The caller must check that no member is left.
#[inline(always)]
pub(super) fn visit<'de, V: Visitor<'de>>(
    members: &mut impl Members<'de>,
    mut names: &'static [&'static str],
    visitor: V,
) -> Read<V::Value> {
    let value = visitor.visit_seq(InOrder { members, names: &mut names })?;
    // Aliases are listed among the names, which then do not line up with the fields.
    names.is_empty().then_some(value).ok_or(Declined)
}

impl<'de, M: Members<'de>> SeqAccess<'de> for InOrder<'_, M> {
    type Error = Declined;

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Read<Option<T>> {
        self.next_element_seed(PhantomData)
    }

    /// For a field that is left out, serde takes its `default`, or gives up.
    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let name = self.names.split_off_first().ok_or(Declined)?;
        if self.members.enter(name) { self.members.value(seed).map(Some) } else { Ok(None) }
    }
}
