"""The graders that come with flipgrade. They register as any other does."""
