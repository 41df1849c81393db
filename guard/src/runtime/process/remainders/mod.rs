//! The process's remainders: totals of the memory that no block shows.
//!
//! They are read at the ends of a few steps, and at the edges of an `allow`, so that what it adds can be told
//! apart. Some are slow to read. Those are skipped once the reading has taken its share of the time, and a
//! stretch that an `allow` had a part in is then allowed as a whole.

mod allowing;
mod devices;
pub(crate) mod frameworks;
mod meter;
mod open_allows;

pub(crate) use allowing::Allowing;
pub(crate) use devices::note_unpooled;
pub(crate) use meter::{
    Measurement, Need, add_judge, for_the_program, measure, measure_devices, note_context,
    remove_judge,
};
