//! Wire messages. They are shared with the testbed, and are not part of this crate's stable API.

pub mod common {
    include!("generated/common.rs");
}

pub mod cosi {
    include!("generated/cosi.resource.rs");
}

pub mod machine {
    include!("generated/machine.rs");
}

pub mod storage {
    include!("generated/storage.rs");
}
