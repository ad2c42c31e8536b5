//! Checks which keys go with a section's `type`.
//!
//! Serde cannot name the field at fault inside a tagged enum. So such a section is first read as a flat struct that
//! has every key, and is then converted to the enum.

/// The error for a section whose keys do not suit its `type`.
#[derive(Debug, thiserror::Error)]
pub enum SectionKeyError {
    #[error("`{key}` is not a key of the type `{section_type}`")]
    Unexpected { section_type: &'static str, key: &'static str },
    #[error("the type `{section_type}` needs `{key}`")]
    Missing { section_type: &'static str, key: &'static str },
}

/// Fails if any of `keys` was given. Each is a key that `section_type` does not have, with whether it was given.
pub(super) fn reject_keys(
    section_type: &'static str,
    keys: &[(&'static str, bool)],
) -> Result<(), SectionKeyError> {
    match keys.iter().find(|(_, is_given)| *is_given) {
        Some(&(key, _)) => Err(SectionKeyError::Unexpected { section_type, key }),
        None => Ok(()),
    }
}
