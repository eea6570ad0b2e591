//! Until the exporter lands.

use crate::scenario::Scenario;
use crate::worker::Options;

pub fn to_c(_: &Scenario, _: &Options) -> Result<String, String> {
    Ok("int main(void) { return 3; }\n".into())
}
