<package format="3"><name>dog_description</name></package>
