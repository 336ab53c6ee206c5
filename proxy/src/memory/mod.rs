//! The bytes that a thread holds for traffic, and the budget that bounds them.

pub(crate) mod budget;
pub(crate) mod buffer;
pub(crate) mod future_pool;
pub(crate) mod reserve;
