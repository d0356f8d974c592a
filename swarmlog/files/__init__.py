"""Files that people attach, and documents that agents hand back: bytes in, plain data out.

`convert` reads a file for a model, `speech` transcribes one and `export` writes one. All are
synchronous and keep no state, so that a limited child process can run them. They import only
`events`, and each library only when a file needs it.

    formats, text, tables, html, images      detecting a format; text, CSV, pages and pictures
    office, word, slides                     Word and PowerPoint
    workbooks, sheet_notes, number_formats   spreadsheets
    pdf, pdf_*                               PDF
    package, equations, numbering, symbols, marks   what several readers share
"""
