//! Identifiers and counters. Each is a type of its own, so that one cannot be passed in place of another.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

const MAX_ID_LENGTH: usize = 64;

/// The error for a string that is not a well-formed id.
#[derive(Debug, thiserror::Error)]
#[error(
    "an id has 1 to {MAX_ID_LENGTH} letters, digits, dots, dashes or underscores, and starts with a letter or digit"
)]
pub struct InvalidId;

/// Defines an identifier that wraps a validated string.
macro_rules! string_id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize, ToSchema)]
        #[serde(try_from = "String")]
        pub struct $name(String);

        impl $name {
            /// Returns a new id of twelve random hexadecimal digits.
            pub fn random() -> Self {
                Self(format!("{:012x}", rand::random::<u64>() >> 16))
            }

            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl TryFrom<String> for $name {
            type Error = InvalidId;

            fn try_from(text: String) -> Result<Self, InvalidId> {
                let valid = text.len() <= MAX_ID_LENGTH
                    && text.starts_with(|c: char| c.is_ascii_alphanumeric())
                    && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
                if valid { Ok(Self(text)) } else { Err(InvalidId) }
            }
        }

        impl FromStr for $name {
            type Err = InvalidId;

            fn from_str(text: &str) -> Result<Self, InvalidId> {
                text.to_owned().try_into()
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

/// Defines an identifier or a count that wraps an integer.
macro_rules! integer_id {
    ($(#[$doc:meta])* $name:ident($int:ty)) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
        #[derive(Serialize, Deserialize, ToSchema)]
        pub struct $name(pub $int);

        impl $name {
            /// Returns the value that follows this one.
            #[must_use]
            pub fn next(self) -> Self {
                Self(self.0 + 1)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(f)
            }
        }
    };
}

string_id!(
    /// A run's id. It is safe in a path, a URL and a command line.
    RunId
);
string_id!(
    /// A data set's id. It is safe in a path and a URL.
    DatasetId
);
string_id!(
    /// A share link's id, by which it is revoked. The id alone grants no access.
    ShareId
);

impl DatasetId {
    /// Returns the name of the data set's file in the server's folder of data sets.
    pub fn file_name(&self) -> String {
        format!("{self}.shoal")
    }
}

integer_id!(
    /// A worker's number within its run, from 1.
    WorkerId(u32)
);
integer_id!(
    /// A parameter server's number within its run, from 1. The embedded one is 0.
    ServerId(u32)
);
integer_id!(
    /// A count of optimizer updates, which is also the version of the weights.
    Step(u64)
);
integer_id!(
    /// An event's sequence number in its run's log, from 1.
    Seq(u64)
);
integer_id!(
    /// The number of times that a run has been recovered.
    Incarnation(u32)
);
integer_id!(
    /// The version of a run's group of workers. Each `GroupSnapshot` has the next one, from 1.
    GroupVersion(u64)
);
