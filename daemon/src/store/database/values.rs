//! Rust values into statements, and rows back into Rust values.

use std::error::Error as StdError;
use std::time::Duration;

use bytes::{BufMut, BytesMut};
use postgres_types::{FromSqlOwned, IsNull, ToSql, Type, to_sql_checked};
use tokio_postgres::Row;

use super::Result;

/// A parameter that knows its own SQL type. That lets a statement run without being prepared, which
/// would cost a round trip and cannot be done behind a pooler.
pub trait Param: Sync {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type);
}

impl<T: ToSql + Sync> Param for T {
    fn typed(&self) -> (&(dyn ToSql + Sync), Type) {
        // The first type that the Rust type accepts is taken. For any other, Postgres infers the type from its use.
        const IN_USE: [Type; 14] = [
            Type::UUID,
            Type::TEXT,
            Type::BOOL,
            Type::INT4,
            Type::INT8,
            Type::BYTEA,
            Type::TIMESTAMPTZ,
            Type::INTERVAL,
            Type::JSONB,
            Type::UUID_ARRAY,
            Type::TEXT_ARRAY,
            Type::BYTEA_ARRAY,
            Type::INT4_ARRAY,
            Type::INTERVAL_ARRAY,
        ];
        (self, IN_USE.into_iter().find(T::accepts).unwrap_or(Type::UNKNOWN))
    }
}

/// A duration as a parameter of the SQL type `interval`.
#[derive(Debug, Clone, Copy)]
pub struct Interval(pub Duration);

impl ToSql for Interval {
    fn to_sql(
        &self,
        _: &Type,
        out: &mut BytesMut,
    ) -> std::result::Result<IsNull, Box<dyn StdError + Sync + Send>> {
        out.put_i64(self.0.as_micros().try_into()?);
        // The microseconds are followed by the days and the months, which are both zero.
        out.put_i64(0);
        Ok(IsNull::No)
    }

    fn accepts(ty: &Type) -> bool {
        *ty == Type::INTERVAL
    }

    to_sql_checked!();
}

/// A value that can be read from a row. A tuple takes the first columns, in their order.
pub trait FromRow: Sized {
    fn from_row(row: &Row) -> Result<Self>;
}

impl<A: FromSqlOwned> FromRow for (A,) {
    fn from_row(row: &Row) -> Result<Self> {
        Ok((row.try_get(0)?,))
    }
}

impl<A: FromSqlOwned, B: FromSqlOwned> FromRow for (A, B) {
    fn from_row(row: &Row) -> Result<Self> {
        Ok((row.try_get(0)?, row.try_get(1)?))
    }
}

impl<A: FromSqlOwned, B: FromSqlOwned, C: FromSqlOwned> FromRow for (A, B, C) {
    fn from_row(row: &Row) -> Result<Self> {
        Ok((row.try_get(0)?, row.try_get(1)?, row.try_get(2)?))
    }
}

impl FromRow for Row {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(row.clone())
    }
}

/// Reads each listed field from the column of the same name. Fields after `with` are computed.
macro_rules! from_row {
    ($type:ty { $($field:ident),+ $(,)? } $(with |$row:ident| { $($other:ident: $value:expr),+ $(,)? })?) => {
        impl $crate::store::database::FromRow for $type {
            fn from_row(row: &tokio_postgres::Row) -> $crate::store::Result<Self> {
                $(let $row = row;)?
                Ok(Self { $($field: row.try_get(stringify!($field))?,)+ $($($other: $value,)+)? })
            }
        }
    };
}

pub(in crate::store) use from_row;

/// Reads a JSON column into a Rust value.
pub fn json<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(row.try_get::<_, postgres_types::Json<T>>(column)?.0)
}

/// Reads a JSON column that may be null.
pub fn optional_json<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<Option<T>> {
    Ok(row.try_get::<_, Option<postgres_types::Json<T>>>(column)?.map(|json| json.0))
}
