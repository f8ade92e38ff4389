//! Builds the tasks that examine a table's files.

use sinter_common::Result;
use sinter_common::deletes::position_file::PATH_ID;
use sinter_proto::{Examination, Field, Kind, SortKey, TASK_VERSION, Task};

use super::fields::{FieldTranslator, name_mapping};
use crate::api::FileClass;
use crate::iceberg::model::{Metadata, Partition, Spec, Transform};

/// Returns the table's columns, with no partition value standing in for any.
pub(crate) fn stored_fields(metadata: &Metadata) -> Result<Vec<Field>> {
    let spec = Spec { fields: Vec::new(), ..metadata.spec(metadata.default_spec_id())?.clone() };
    FieldTranslator { metadata, spec: &spec, partition: &Partition::default() }.output_fields()
}

/// Lets a file lack the fields that `may_lack` accepts, at any depth of structs.
fn relax(fields: &mut [Field], may_lack: &impl Fn(&Field) -> bool) {
    for field in fields {
        field.required &= !may_lack(field);
        if field.kind() == Kind::Struct && !field.is_variant {
            relax(&mut field.children, may_lack);
        }
    }
}

pub(crate) fn examination(metadata: &Metadata, class: FileClass) -> Result<Task> {
    // If a column has a type that Sinter does not know, all columns are still decoded as they are stored.
    let (mut fields, mut examination) = (stored_fields(metadata).unwrap_or_default(), Examination::default());
    match class {
        FileClass::Data(spec_id) => {
            let spec = metadata.spec(spec_id)?;
            relax(&mut fields, &|own| spec.fields.iter().any(|field| field.source_id == own.id));
            // The bounds of a column show whether its values fit any other transform.
            for field in spec.fields.iter().filter(|field| matches!(field.transform, Transform::Bucket(_))) {
                let path = metadata.schema().path_to(field.source_id).filter(|_| !fields.is_empty());
                let Some((path, (transform, width))) = path.zip(field.transform.in_task()) else { continue };
                let path = path.iter().map(|own| own.name.clone()).collect();
                examination.partition_keys.push(SortKey {
                    path,
                    transform: transform.into(),
                    width,
                    ..SortKey::default()
                });
            }
        }
        FileClass::EqualityDeletes => relax(&mut fields, &|_| true),
        FileClass::PositionDeletes => {
            let (name, kind) = ("file_path".to_owned(), Kind::String.into());
            fields = vec![Field { id: PATH_ID, name, kind, required: true, ..Field::default() }];
        }
        FileClass::Vectors | FileClass::Log => (fields, examination.is_of_vectors) = (Vec::new(), true),
    }
    let name_mapping = name_mapping(metadata)?;
    Ok(Task {
        version: TASK_VERSION,
        fields,
        name_mapping,
        examination: Some(examination),
        ..Task::default()
    })
}
