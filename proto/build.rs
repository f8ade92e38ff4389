//! Generates the message types. `protox` parses the contract, so no `protoc` is needed.

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo:rerun-if-changed=sinter");
    let descriptors = protox::compile(["sinter/v1/lease.proto"], ["."])?;
    prost_build::Config::new().compile_fds(descriptors)?;
    Ok(())
}
