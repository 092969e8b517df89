//! The analysis of recordings whose every time is chosen, so that every figure is known.

mod causes;
mod compare;
mod figures;
mod frames_delay;
mod limits;
mod outputs;
mod script;
mod smoothness;
mod sweep;
mod verdicts;
