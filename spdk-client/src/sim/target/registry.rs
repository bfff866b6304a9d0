//! Objects that are found by name or alias, and listed in the order of creation.

use std::collections::{BTreeMap, HashMap};

use nix::errno::Errno;

pub trait Named {
    /// Everything the object can be found by. This must not change while it is registered.
    fn names(&self) -> impl Iterator<Item = &str>;
}

pub struct Registry<T> {
    by_serial: BTreeMap<u64, T>,
    serials: HashMap<String, u64>,
}

impl<T> Default for Registry<T> {
    fn default() -> Self {
        Self { by_serial: BTreeMap::new(), serials: HashMap::new() }
    }
}

impl<T: Named> Registry<T> {
    pub fn with(first: T) -> Self {
        let mut registry = Self::default();
        registry.append(first);
        registry
    }

    pub fn insert(&mut self, object: T) -> Result<(), Errno> {
        if object.names().any(|name| self.contains(name)) {
            return Err(Errno::EEXIST);
        }
        self.append(object);
        Ok(())
    }

    fn append(&mut self, object: T) {
        let last = self.by_serial.last_key_value();
        let serial = last.map_or(0, |(serial, _)| serial + 1);
        self.serials.extend(object.names().map(|name| (name.to_owned(), serial)));
        self.by_serial.insert(serial, object);
    }

    pub fn remove(&mut self, name: &str) -> Result<T, Errno> {
        let serial = self.serial(name)?;
        let object = self.by_serial.remove(&serial).ok_or(Errno::ENODEV)?;
        for name in object.names() {
            self.serials.remove(name);
        }
        Ok(object)
    }

    pub fn contains(&self, name: &str) -> bool {
        self.serials.contains_key(name)
    }

    pub fn get(&self, name: &str) -> Result<&T, Errno> {
        self.by_serial.get(&self.serial(name)?).ok_or(Errno::ENODEV)
    }

    pub fn get_mut(&mut self, name: &str) -> Result<&mut T, Errno> {
        let serial = self.serial(name)?;
        self.by_serial.get_mut(&serial).ok_or(Errno::ENODEV)
    }

    /// The object of that name, or all of them: how SPDK's listings take their filter.
    pub fn one_or_all(&self, name: Option<&str>) -> Result<Vec<&T>, Errno> {
        match name {
            Some(name) => Ok(vec![self.get(name)?]),
            None => Ok(self.iter().collect()),
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = &T> {
        self.by_serial.values()
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.by_serial.values_mut()
    }

    fn serial(&self, name: &str) -> Result<u64, Errno> {
        self.serials.get(name).copied().ok_or(Errno::ENODEV)
    }
}
