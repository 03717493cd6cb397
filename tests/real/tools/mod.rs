//! The tools around the gateway: `bench`, `doctor`, and the files in tuning/ and packaging/.

mod testkit;
