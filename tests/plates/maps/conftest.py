import csv
import io
from xml.sax.saxutils import escape, quoteattr

import openpyxl
import pytest


def format_xml_workbook(sheets):
    """Format an Excel 2003 XML workbook, which omits empty cells and gives the index of the next one."""
    namespace = "urn:schemas-microsoft-com:office:spreadsheet"
    parts = [f'<?xml version="1.0"?><Workbook xmlns="{namespace}" xmlns:ss="{namespace}">']
    for name, rows in sheets.items():
        parts.append(f"<Worksheet ss:Name={quoteattr(name)}><Table>")
        for row in rows:
            cells = (
                f'<Cell ss:Index="{index}"><Data ss:Type="String">{escape(str(cell))}</Data></Cell>'
                for index, cell in enumerate(row, 1)
                if cell not in (None, "")
            )
            parts.append(f"<Row>{''.join(cells)}</Row>")
        parts.append("</Table></Worksheet>")
    return "".join(parts) + "</Workbook>"


@pytest.fixture
def write_map(tmp_path):
    """Return a function that writes text, rows, or rows by sheet name, in the format of the file's suffix."""

    def write_file(content, name="map.csv", *, separator=",", encoding="utf-8"):
        path = tmp_path / name
        if path.suffix in (".xlsx", ".xml"):
            sheets = content if isinstance(content, dict) else {"Sheet1": content}
            if path.suffix == ".xml":
                path.write_text(format_xml_workbook(sheets), encoding="utf-8")
                return path
            workbook = openpyxl.Workbook(write_only=True)
            for title, rows in sheets.items():
                sheet = workbook.create_sheet(title)
                for row in rows:
                    sheet.append([None if cell == "" else cell for cell in row])
            workbook.save(path)
            return path
        if not isinstance(content, str):
            buffer = io.StringIO()
            csv.writer(buffer, delimiter=separator).writerows(content)
            content = buffer.getvalue()
        path.write_bytes(content.encode(encoding))
        return path

    return write_file
