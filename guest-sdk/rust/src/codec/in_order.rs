//! Reads a struct whose fields come in the order that it declares them, as they nearly always do.
//!
//! The struct is presented to serde as a sequence, so each name is compared with one constant instead of looked up.

use std::marker::PhantomData;

use serde::de::{Deserialize, DeserializeSeed, SeqAccess, Visitor};

use super::{Declined, Read};

pub(super) trait Members<'de> {
    /// Advances to the next member's value if that member is called `name`. Returns whether it is.
    fn enter(&mut self, name: &'static str) -> bool;

    fn value<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<S::Value>;
}

struct InOrder<'a, M> {
    members: &'a mut M,
    names: &'a mut &'static [&'static str],
}

/// Visits the members in the order of `names`. The caller must check that no member is left over.
#[inline(always)]
pub(super) fn visit<'de, V: Visitor<'de>>(
    members: &mut impl Members<'de>,
    mut names: &'static [&'static str],
    visitor: V,
) -> Read<V::Value> {
    let value = visitor.visit_seq(InOrder { members, names: &mut names })?;
    // serde lists aliases among the names, so leftover names mean that names and fields did not line up.
    names.is_empty().then_some(value).ok_or(Declined)
}

impl<'de, M: Members<'de>> SeqAccess<'de> for InOrder<'_, M> {
    type Error = Declined;

    #[inline(always)]
    fn next_element<T: Deserialize<'de>>(&mut self) -> Read<Option<T>> {
        self.next_element_seed(PhantomData)
    }

    /// Returns `None` for a missing field. serde then uses the field's `default`, or fails.
    #[inline(always)]
    fn next_element_seed<S: DeserializeSeed<'de>>(&mut self, seed: S) -> Read<Option<S::Value>> {
        let name = self.names.split_off_first().ok_or(Declined)?;
        if self.members.enter(name) { self.members.value(seed).map(Some) } else { Ok(None) }
    }
}
