//! Arguments that take one of some names.

use std::error::Error;
use std::ffi::OsStr;
use std::marker::PhantomData;
use std::str::FromStr;

use clap::builder::{PossibleValue, TypedValueParser};
use clap::{Arg, Command};

/// Lists the names in help and completions, but leaves the reading to `T`, which is more forgiving
/// than clap.
#[derive(Clone)]
pub(crate) struct Named<T>(Vec<&'static str>, PhantomData<T>);

impl<T: Copy> Named<T> {
    pub(crate) fn of(all: &[T], name: fn(T) -> &'static str) -> Self {
        Self(all.iter().copied().map(name).collect(), PhantomData)
    }
}

impl Named<String> {
    /// For a text that is checked later.
    pub(crate) fn suggesting(names: &[&'static str]) -> Self {
        Self(names.to_vec(), PhantomData)
    }
}

impl<T> TypedValueParser for Named<T>
where
    T: FromStr<Err: Error + Send + Sync + 'static> + Clone + Send + Sync + 'static,
{
    type Value = T;

    fn parse_ref(
        &self,
        command: &Command,
        arg: Option<&Arg>,
        typed: &OsStr,
    ) -> Result<T, clap::Error> {
        T::from_str.parse_ref(command, arg, typed)
    }

    fn possible_values(&self) -> Option<Box<dyn Iterator<Item = PossibleValue> + '_>> {
        Some(Box::new(self.0.iter().copied().map(PossibleValue::new)))
    }
}
