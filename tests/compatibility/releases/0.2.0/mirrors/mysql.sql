CREATE TABLE `_rowtailor_marks` (
  `mark` varchar(768) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin NOT NULL,
  `made_at` bigint DEFAULT NULL,
  `cells` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin,
  PRIMARY KEY (`mark`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
INSERT INTO _rowtailor_marks VALUES ('5911f472348c94bf47558a4d6ab01799', NULL, 'filled');
INSERT INTO _rowtailor_marks VALUES ('7fe04f3603fff6144d48de9abc79a235', '1798783361', NULL);
INSERT INTO _rowtailor_marks VALUES ('952d1faaa01191e27c1a8bb3557e82c6', NULL, '1798783361815158');
INSERT INTO _rowtailor_marks VALUES ('9f0cc6c98d5c56357f5bbfefa99cb363', NULL, 'filled');
INSERT INTO _rowtailor_marks VALUES ('a834535f3c837303f4f3b8d37a8755a1', NULL, 'kwHZIGE0YWRhMGJjYWIzZDE4Y2ZlNTg5MmQzZWU2NDRjN2EykpKRAbBhMGY4ZDI1NDY4NWNiY2Q2kpEDsDMxMjY1NTRkZGUyNTM0NjI=');
CREATE TABLE `_rowtailor_tables` (
  `name` varchar(768) CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin NOT NULL,
  `format` bigint DEFAULT NULL,
  `layout` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin,
  PRIMARY KEY (`name`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci;
INSERT INTO _rowtailor_tables VALUES ('items', '2', '{"destination":"shop.public.items","epoch":"b4444675c97149a4875ac2ecb94684f9","key":["id"],"columns":{"id":{"kind":"integer","size":32},"size":{"kind":"integer","size":64},"price":{"kind":"decimal","scale":2,"is_exact":true}},"name":"items","owner":{"pipeline":"shop","environment":null,"source":"file"},"tag":"made by rowtailor f0e7741ed602","lineage":{"tables":["public.items"],"columns":{"id":{"origins":{"id":["id"]},"rules":[],"is_copy":true},"size":{"origins":{"size":["size"]},"rules":[]},"price":{"origins":{"price":["price"]},"rules":[],"is_copy":true}},"source_columns":["id","price","size"]}}');
INSERT INTO _rowtailor_tables VALUES ('visits', '2', '{"destination":"shop.public.visits","epoch":"883e2ba8e90d45078142fed4b0e235da","columns":{"page":{"kind":"text"}},"name":"visits","owner":{"pipeline":"shop","environment":null,"source":"file"},"tag":"made by rowtailor 39d188106ab1","lineage":{"tables":["public.visits"],"columns":{"page":{"origins":{"page":["page"]},"rules":[],"is_copy":true}},"source_columns":["page"]}}');
CREATE TABLE `items` (
  `id` int NOT NULL,
  `size` bigint DEFAULT NULL,
  `price` decimal(65,2) DEFAULT NULL,
  PRIMARY KEY (`id`)
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci COMMENT='made by rowtailor f0e7741ed602';
INSERT INTO items VALUES ('1', '38', '42.75');
INSERT INTO items VALUES ('3', '42', NULL);
CREATE TABLE `visits` (
  `page` longtext CHARACTER SET utf8mb4 COLLATE utf8mb4_0900_bin
) ENGINE=InnoDB DEFAULT CHARSET=utf8mb4 COLLATE=utf8mb4_unicode_ci COMMENT='made by rowtailor 39d188106ab1';
INSERT INTO visits VALUES ('home');
