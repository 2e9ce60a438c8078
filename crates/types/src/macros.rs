//! Macros that declare the three shapes of small type: ids, keywords and checked text.
//!
//! Each passes on the doc comments that it is given, and documents the methods that it adds.

/// Declares a UUID that cannot be mixed up with another kind of id.
///
/// Write `id! { Name }`, with a doc comment before the name.
#[macro_export]
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(
            /// The UUID by which JSON and Postgres know it.
            pub $crate::__macro_support::uuid::Uuid,
        );

        const _: () = {
            use $crate::__macro_support::uuid::Uuid;

            impl $name {
                /// Makes a new id from a random (version 4) UUID.
                pub fn random() -> Self {
                    Self(Uuid::new_v4())
                }
            }

            impl std::fmt::Display for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    self.0.fmt(f)
                }
            }

            impl std::str::FromStr for $name {
                type Err = $crate::Invalid;
                fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                    text.parse().map(Self).map_err(|_| $crate::Invalid::value(text, "a UUID"))
                }
            }

            $crate::json_as_text!($name, |schema| schema.format(Some(SchemaFormat::Custom("uuid".into()))));
            $crate::sql_as!($name, Uuid, |id| id.0, |uuid| Ok($name(uuid)));
        };
    };
}

/// Declares an enum whose variants have one spelling in JSON, Postgres, settings and the command line. Parsing
/// ignores letter case.
///
/// Write `keyword! { Name { Variant = "word" } }`, with doc comments before the name and each variant.
/// `Name as "Other"` gives the OpenAPI schema another name. The schema lists only the words, so a field of the API
/// that has such a type should explain them in its own doc comment.
#[macro_export]
macro_rules! keyword {
    (
        $(#[$doc:meta])*
        $name:ident $(as $schema_name:literal)? {
            $($(#[$variant_doc:meta])* $variant:ident = $word:literal),+ $(,)?
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $($(#[$variant_doc])* $variant),+
        }

        impl $name {
            /// Every variant, in the order of declaration.
            pub const ALL: &[Self] = &[$(Self::$variant),+];
            /// Each variant's name in Rust with its keyword, for checks that run at compile time.
            pub const VARIANTS: &[(&str, &str)] = &[$((stringify!($variant), $word)),+];

            /// Returns the keyword as JSON, Postgres, settings and the command line spell it.
            pub const fn as_str(self) -> &'static str {
                match self {
                    $(Self::$variant => $word),+
                }
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(self.as_str())
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;
            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                let found = Self::ALL.iter().find(|word| word.as_str().eq_ignore_ascii_case(text.trim()));
                found.copied().ok_or_else(|| {
                    $crate::Invalid::value(text, format_args!("one of {}", [$($word),+].join(", ")))
                })
            }
        }

        $crate::json_as_text!($name $(as $schema_name)?, |schema| schema.enum_values(Some([$($word),+])));
        $crate::sql_as!($name, &str, |word| word.as_str(), |text| Ok(text.parse()?));
    };
}

/// Declares a string that has passed a check.
///
/// Write `checked_text! { Name, "what is expected", |text| … }`. The second part completes the error "The value is
/// not …", and describes the OpenAPI schema. The check returns the spelling to keep, or `None` to refuse.
#[macro_export]
macro_rules! checked_text {
    ($(#[$doc:meta])* $name:ident, $expected:expr, $check:expr) => {
        $(#[$doc])*
        #[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub struct $name(String);

        impl $name {
            /// Returns the text in the spelling that the check chose to keep.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(&self.0)
            }
        }

        impl std::str::FromStr for $name {
            type Err = $crate::Invalid;
            fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
                let check: fn(&str) -> Option<String> = $check;
                check(text).map(Self).ok_or_else(|| $crate::Invalid::value(text, $expected))
            }
        }

        $crate::json_as_text!($name, |schema| schema.description(Some($expected)));
        $crate::sql_as!($name, &str, |text| text.as_str(), |text| Ok($name(text.to_owned())));
    };
}

/// Makes a type that has `Display` and `FromStr` a string in JSON and OpenAPI.
///
/// The closure refines the schema of a plain string. `Name as "Other"` gives the schema another name.
#[macro_export]
macro_rules! json_as_text {
    ($name:ident $(as $schema_name:literal)?, |$schema:ident| $refined:expr) => {
        const _: () = {
            use $crate::__macro_support::serde::{Deserialize, Deserializer, Serialize, Serializer};
            use $crate::__macro_support::utoipa::{PartialSchema, ToSchema, openapi::*};

            impl Serialize for $name {
                fn serialize<S: Serializer>(&self, serializer: S) -> std::result::Result<S::Ok, S::Error> {
                    serializer.collect_str(self)
                }
            }

            impl<'de> Deserialize<'de> for $name {
                fn deserialize<D: Deserializer<'de>>(deserializer: D) -> std::result::Result<Self, D::Error> {
                    deserializer.deserialize_str($crate::__macro_support::Parser(std::marker::PhantomData))
                }
            }

            impl ToSchema for $name {
                $(fn name() -> std::borrow::Cow<'static, str> {
                    $schema_name.into()
                })?
            }

            impl PartialSchema for $name {
                fn schema() -> RefOr<Schema> {
                    let $schema = ObjectBuilder::new().schema_type(Type::String);
                    $refined.into()
                }
            }
        };
    };
}

/// A visitor that parses a string without copying it, since a string that contains a file is too large to copy.
pub struct Parser<T>(pub std::marker::PhantomData<T>);

impl<T: std::str::FromStr<Err: std::fmt::Display>> serde::de::Visitor<'_> for Parser<T> {
    type Value = T;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E: serde::de::Error>(self, text: &str) -> Result<T, E> {
        text.parse().map_err(E::custom)
    }
}

/// Stores a type in Postgres as another type.
///
/// The first closure turns a value into the stored type. The second turns a column back into a value, and may fail.
#[macro_export]
macro_rules! sql_as {
    ($name:ident, $stored:ty, |$value:ident| $store:expr, |$column:ident| $load:expr) => {
        const _: () = {
            use $crate::__macro_support::bytes::BytesMut;
            use $crate::__macro_support::postgres_types::{FromSql, IsNull, ToSql, Type, to_sql_checked};
            type Error = Box<dyn std::error::Error + Sync + Send>;

            impl ToSql for $name {
                fn to_sql(&self, ty: &Type, out: &mut BytesMut) -> std::result::Result<IsNull, Error> {
                    let $value = self;
                    <$stored as ToSql>::to_sql(&$store, ty, out)
                }
                fn accepts(ty: &Type) -> bool {
                    <$stored as ToSql>::accepts(ty)
                }
                to_sql_checked!();
            }

            impl FromSql<'_> for $name {
                fn from_sql(ty: &Type, raw: &[u8]) -> std::result::Result<Self, Error> {
                    let $column = <$stored as FromSql>::from_sql(ty, raw)?;
                    $load
                }
                fn accepts(ty: &Type) -> bool {
                    <$stored as FromSql>::accepts(ty)
                }
            }
        };
    };
}
