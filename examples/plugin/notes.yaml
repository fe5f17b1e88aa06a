name: desk
source: {type: notes, path: notes.txt}
transforms:
  - {type: Shape, as: row}
  - {type: CountWords, field: text}
sink: {type: journal, path: journal.db}
