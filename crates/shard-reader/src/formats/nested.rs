//! Finds a column of an Arrow or Parquet table by a name such as `doc.body`, which goes into a struct.

use arrow_array::cast::AsArray;
use arrow_array::{Array, ArrayRef, make_array};
use arrow_schema::{DataType, Fields};

/// Where a column lies in a table.
#[derive(Clone, Debug)]
pub struct ColumnPath {
    /// The number of the top-level column.
    pub root: usize,
    /// The number of the field to take in each struct on the way.
    inside: Vec<usize>,
    /// What the column holds.
    pub data_type: DataType,
}

impl ColumnPath {
    /// A column whose own name has a dot comes before a field of a struct.
    pub fn find(fields: &Fields, name: &str) -> Option<Self> {
        if let Some((root, field)) = fields.find(name) {
            return Some(Self { root, inside: Vec::new(), data_type: field.data_type().clone() });
        }
        let (first, rest) = name.split_once('.')?;
        let (root, field) = fields.find(first)?;
        let DataType::Struct(children) = field.data_type() else { return None };
        let below = Self::find(children, rest)?;
        Some(Self { root, inside: [vec![below.root], below.inside].concat(), ..below })
    }

    /// The column, given the top-level one. It is null in the rows where a struct around it is.
    pub fn descend(&self, root: &ArrayRef) -> Option<ArrayRef> {
        self.inside.iter().try_fold(root.clone(), |array, &number| {
            let child = array.as_struct_opt()?.columns().get(number)?;
            let Some(outer) = array.nulls() else { return Some(child.clone()) };
            let nulls = child.nulls().map_or(outer.inner().clone(), |inner| outer.inner() & inner.inner());
            Some(make_array(child.to_data().into_builder().nulls(Some(nulls.into())).build().ok()?))
        })
    }
}
