//! Enums whose values people type, and the forgiving way in which those are read.

use crate::{Error, ErrorKind, Result};

/// Finds the choice that `typed` names, whatever its case, spaces, hyphens and underscores.
///
/// # Errors
/// If it names none. The error calls the thing `what`, and lists the valid names.
pub fn choose<T: Copy>(what: &str, typed: &str, choices: &[(&str, T)]) -> Result<T> {
    fn letters(name: &str) -> impl Iterator<Item = char> {
        let significant = |c: &char| !c.is_whitespace() && !matches!(c, '-' | '_');
        name.chars().filter(significant).map(|c| c.to_ascii_lowercase())
    }
    let found = choices.iter().find(|(name, _)| letters(name).eq(letters(typed)));
    found.map(|&(_, choice)| choice).ok_or_else(|| {
        let valid = choices.iter().map(|(name, _)| *name).collect::<Vec<_>>().join(", ");
        let message = format!("unknown {what} {typed:?}; the valid values are {valid}");
        Error::new(ErrorKind::InvalidArgument, message)
    })
}

/// Declares an enum with `ALL`, `name`, `Display` and `FromStr`.
macro_rules! named_enum {
    ($(#[$doc:meta])* $type:ident as $what:literal {
        $($(#[$variant_doc:meta])* $variant:ident = $name:literal,)*
    }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        #[non_exhaustive]
        pub enum $type {
            $($(#[$variant_doc])* $variant,)*
        }

        impl $type {
            /// Every value, in the order of declaration.
            pub const ALL: &'static [Self] = &[$(Self::$variant),*];

            /// The name that is printed and parsed.
            pub const fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }
        }

        impl std::fmt::Display for $type {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.name())
            }
        }

        impl std::str::FromStr for $type {
            type Err = $crate::Error;

            fn from_str(typed: &str) -> $crate::Result<Self> {
                $crate::choose($what, typed, &[$(($name, Self::$variant)),*])
            }
        }
    };
}
pub(crate) use named_enum;

#[cfg(test)]
mod tests {
    use crate::{Collective, Operator};

    #[test]
    fn names_are_read_as_people_type_them() {
        for typed in ["reduce-scatter", "Reduce_Scatter", " reducescatter "] {
            assert_eq!(typed.parse(), Ok(Collective::ReduceScatter));
        }
    }

    #[test]
    fn an_unknown_name_is_answered_with_the_valid_ones() {
        let message = "mean".parse::<Operator>().unwrap_err().to_string();
        assert!(
            message.starts_with("unknown operator \"mean\"; the valid values are sum, product, ")
        );
    }
}
