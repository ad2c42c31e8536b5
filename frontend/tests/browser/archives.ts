// Builds zip archives and workbooks in memory.
import { csvParseRows } from "d3-dsv";
import { strToU8, zipSync } from "fflate";

/** Builds a zip archive whose entries are stored without compression. */
export function zipFile(name: string, entries: Record<string, string>) {
  const files = Object.fromEntries(Object.entries(entries).map(([path, text]) => [path, strToU8(text)]));
  return { name, mimeType: "application/zip", buffer: Buffer.from(zipSync(files, { level: 0 })) };
}

/** Builds an Excel workbook. Each sheet is given as CSV. */
export function workbookFile(name: string, sheets: Record<string, string>) {
  const RELATIONS = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
  const cell = (text: string) =>
    Number.isNaN(Number(text)) ? `<c t="inlineStr"><is><t>${text}</t></is></c>` : `<c><v>${text}</v></c>`;
  const row = (cells: string[]) => `<row>${cells.map(cell).join("")}</row>`;
  const entries: Record<string, string> = {
    "_rels/.rels": `<Relationships><Relationship Id="r" Type="${RELATIONS}/officeDocument" Target="xl/workbook.xml"/></Relationships>`,
  };
  let listed = "";
  let related = "";
  Object.entries(sheets).forEach(([title, csv], index) => {
    const path = `worksheets/sheet${index + 1}.xml`;
    entries[`xl/${path}`] = `<worksheet><sheetData>${csvParseRows(csv).map(row).join("")}</sheetData></worksheet>`;
    listed += `<sheet name="${title}" sheetId="${index + 1}" r:id="r${index}"/>`;
    related += `<Relationship Id="r${index}" Type="${RELATIONS}/worksheet" Target="${path}"/>`;
  });
  entries["xl/workbook.xml"] = `<workbook xmlns:r="${RELATIONS}"><sheets>${listed}</sheets></workbook>`;
  entries["xl/_rels/workbook.xml.rels"] = `<Relationships>${related}</Relationships>`;
  return zipFile(name, entries);
}
