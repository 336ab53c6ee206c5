//! Schedules, which start runs at cron times in UTC.

pub(crate) mod edit;
pub(crate) mod firing;
pub(crate) mod table;
mod timetable;
